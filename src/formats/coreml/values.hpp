#pragma once

#include <optional>
#include <string>

#include "formats/collector.hpp"
#include "formats/containers/protobuf.hpp"

namespace tensorkeep::coreml {

/// A MIL `Value` that was added.
struct Value {
  std::string name;
  Tensor tensor;
  /// The width of an element as it is stored.
  unsigned bits;
};

/// Empty if it is no tensor of numbers, or cannot be read; it is then listed as such. `home` is the
/// folder of the model's file, as the start of a path.
std::optional<Value> add_value(const std::string& name, const Message& value,
                               const std::string& home, Collector& out);

}  // namespace tensorkeep::coreml
