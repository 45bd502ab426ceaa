#pragma once

#include <cstdint>
#include <memory>

#include "formats/containers/protobuf.hpp"
#include "transforms/views/decoded_tensor.hpp"

// Lists of numbers that several formats store alike, as lazy tensors of one dimension.
namespace tensorkeep {

/// A repeated protobuf field of 32 or 64 fixed bits, packed or not. `dtype` has that width.
Tensor fixed_numbers(const Message& message, std::uint32_t number, DType dtype);

/// A repeated protobuf field of varints, packed or not. Each is cut to the width of `dtype`, so it
/// can also be the bits of a narrow float.
Tensor varint_numbers(const Message& message, std::uint32_t number, DType dtype,
                      std::shared_ptr<DecodeCache> cache);

/// `values` under `type`. Throws `corrupt` unless it has just the bytes for that.
Tensor shaped(const Tensor& values, TensorType type);

/// Integers of fewer than 8 bits, which safetensors lacks, in a byte each. `stream` has them from
/// the low bits of its first byte on or, in the big order, from the high bits. `type` is I8 or U8.
Tensor widened_integers(const Tensor& stream, unsigned bits, TensorType type,
                        std::endian bit_order = std::endian::little);

/// `sizes` as a shape. Throws if one is negative, or there are too many.
Shape checked_shape(Shape sizes);

}  // namespace tensorkeep
