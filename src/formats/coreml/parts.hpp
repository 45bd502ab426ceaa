#pragma once

#include <string>

#include "formats/collector.hpp"
#include "formats/containers/protobuf.hpp"

// The kinds of model that a Core ML file can hold. `prefix` starts the name of each tensor.
namespace tensorkeep::coreml {

inline constexpr std::size_t max_stem_bytes = 4096;

/// Counts a pipeline, a branch, a loop or a block: returns `depth + 1`, or throws.
unsigned deeper(unsigned depth);
/// A name that starts many others is cut, or it would be copied without bound.
std::string stem_of(const std::string& name);

/// A `NeuralNetwork`, or its classifier or regressor.
void add_network(const std::string& prefix, const Message& network, Collector& out,
                 unsigned depth = 0);

/// A MIL `Program`. `home` is the folder of the model's file, as the start of a path.
void add_program(const std::string& prefix, const Message& program, const std::string& home,
                 Collector& out);

}  // namespace tensorkeep::coreml
