#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "tensorkeep/tensor.hpp"

// torchao's tensor subclasses, from a pickle or from the parts in a safetensors file.
namespace tensorkeep::torch {

struct Subclass {
  /// The class's own name, such as "Int8Tensor". For an AffineQuantizedTensor, its layout's.
  std::string kind;
  std::map<std::string, Tensor> tensors = {};
  /// Its other attributes, but for those that are None. Each has its numbers, if it is a number, a
  /// flag or a list of sizes.
  std::map<std::string, Shape> settings = {};
  /// That of the floats, where it is recorded.
  std::optional<Shape> shape = {};
};

using DecodeFloats = std::function<Tensor(DType)>;

/// The name that an attribute has today. torchao 0.15 started some with an underscore.
std::string attribute_name(std::string_view stored);

/// Throws `unsupported`, naming the class, unless it is one that can be decoded.
void check_subclass(std::string_view kind);

/// As the class's `dequantize()`, with any pre-scale of the activations multiplied in. Throws for
/// an attribute that is not known, and for parts that do not fit.
DecodeFloats subclass_decoder(const Subclass& tensor);

/// Multiplies or divides each column of a weight by its own number.
DecodeFloats with_columns_scaled(const DecodeFloats& weight, const Tensor& factors, bool divides);

}  // namespace tensorkeep::torch
