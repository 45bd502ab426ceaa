#pragma once

#include <optional>

#include "formats/pickle/values.hpp"
#include "tensorkeep/tensor.hpp"

namespace tensorkeep::numpy {

/// Whether a value is an array of numbers, be they of a dtype that can be read or not.
bool is_numeric_array(pickle::Value value);
Tensor pickled_array(pickle::Value value, pickle::ByteStrings& strings);

/// The values of an `ndarray` itself, or of a NumPy scalar, if a tensor holds all that there is to
/// it. Empty for anything else: a subclass, or a dtype that safetensors lacks.
std::optional<Tensor> plain_array(pickle::Value value, pickle::ByteStrings& strings);
std::optional<Tensor> plain_scalar(pickle::Value value, pickle::ByteStrings& strings);
/// The same for an array of JAX.
std::optional<Tensor> jax_array(pickle::Value value, pickle::ByteStrings& strings);

/// An array of numbers with one dimension.
struct FlatArray {
  pickle::Value dtype;
  pickle::Value data;
};
std::optional<FlatArray> as_flat_array(pickle::Value value);
/// Such as "an array of records"; empty for a value that is no array.
std::string_view describe_array(pickle::Value value);

struct ObjectArray {
  /// A list, in row-major order.
  pickle::Value items;
  bool is_scalar;
};
std::optional<ObjectArray> as_object_array(pickle::Value value);

}  // namespace tensorkeep::numpy
