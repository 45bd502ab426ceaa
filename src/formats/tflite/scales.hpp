#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "formats/collector.hpp"
#include "formats/tflite/schema.hpp"

namespace tensorkeep::tflite {

/// A tensor that was added, with its QuantizationParameters.
struct Quantized {
  std::string name;
  /// The width of a code, as stored.
  unsigned bits;
  Table parameters;
  /// The name of a plain constant of the same subgraph, by its index; empty if it is none.
  std::function<std::string(std::int32_t)> sibling;
  /// Whether an operator takes the codes in an order of its own.
  bool is_shuffled = false;
};

bool has_scales(const Table& parameters);
/// The indices of the tensors that are its scales and zero points, if those are tensors.
std::vector<std::int32_t> scale_tensors(const Table& parameters);

/// Adds its scales and zero points, and says how to apply them or why that cannot be done.
void add_scales(const Quantized& codes, const SourcePtr& source, Collector& out);

}  // namespace tensorkeep::tflite
