#pragma once

#include <optional>
#include <string_view>

#include "formats/containers/protobuf.hpp"
#include "formats/weight_layout.hpp"

namespace tensorkeep::onnx {

/// The stored inputs that an operator makes a weight of.
struct Operands {
  NamedTensor codes;
  NamedTensor scale;
  std::optional<NamedTensor> zero;
  /// For each column, the block that it is in.
  std::optional<NamedTensor> groups;
};

/// An operator that takes a quantized weight, and the places of the parts among its inputs.
struct WeightOperator {
  std::string_view name;
  std::size_t codes;
  std::size_t scale;
  std::optional<std::size_t> zero;
  std::optional<std::size_t> groups;
  /// The shape of the weight as floats.
  Shape (*shape)(const Operands& given, const Message& node);
  void (*describe)(const Operands& given, const Message& node, WeightLayout& layout);
};

/// Null if the layout of the operator's weights is not known.
const WeightOperator* weight_operator(std::string_view name);

/// Scales and zero points with a number for each index of `axis`, or one for all.
void describe_along(const Operands& given, std::size_t axis, WeightLayout& layout);

}  // namespace tensorkeep::onnx
