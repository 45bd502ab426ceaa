#pragma once

#include "formats/onnx/layouts.hpp"

// The floats of quantized weights. Each function throws if the parts do not fit together.
namespace tensorkeep::onnx {

/// One way to turn codes into floats.
struct Reading {
  Decode decode;
  /// Equal for readings that give the same values from the same parts.
  std::string settings;
  /// The float model has its last two dimensions the other way round.
  bool is_transposed = false;
};

Reading reading_of(const WeightOperator& known, const Operands& given, const Message& node);
/// `(code - zero) * scale`, with a scale for each `block` or one for all.
Reading block_reading(const Operands& given, const Shape& block);
/// For a bias of I32, whose scale is the product of the input's, the weight's and `factor`.
Reading bias_reading(const NamedTensor& codes, const NamedTensor& input_scale,
                     const NamedTensor& weight_scale, float factor);

}  // namespace tensorkeep::onnx
