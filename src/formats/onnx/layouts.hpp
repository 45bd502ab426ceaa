#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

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
  /// The file has the codes in 2 or 4 bits, and they are given in a byte each.
  bool is_widened = false;
};

using Decode = std::function<Tensor(DType)>;

/// An operator that takes a quantized weight, and the places of the parts among its inputs.
struct WeightOperator {
  std::string_view name;
  std::size_t codes;
  std::size_t scale;
  std::optional<std::size_t> zero;
  std::optional<std::size_t> groups;
  /// How many values share a scale along each dimension of a weight of `shape`; empty if the
  /// scales cannot be the weight's.
  Shape (*block)(const Operands& given, const Message& node, const Shape& shape);
  enum class Codes : std::uint8_t { elements, gathered, n_bits, bnb4 } codes_are = Codes::elements;
};

/// A row for each input that may be a weight; none if the operator's layouts are not known.
std::vector<WeightOperator> weight_operators(std::string_view name, std::size_t input_count);

/// An integer attribute of a node, or `absent`. A negative value wraps around.
std::uint64_t setting(const Message& node, std::string_view key, std::uint64_t absent);

/// The shape of the weight as floats, with the axes of its codes.
Shape weight_shape(const WeightOperator& known, const Operands& given, const Message& node);
void describe(const WeightOperator& known, const Operands& given, const Message& node,
              WeightLayout& layout);

/// A block for each index of `axis`. If there is no such axis, it is all of `shape`.
Shape block_across(Shape shape, std::size_t axis);
/// Codes of an element each, with scales and zero points for each `block` or for all.
void describe_blocks(const Operands& given, const Shape& block, WeightLayout& layout);

}  // namespace tensorkeep::onnx
