#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "tensorkeep/checkpoint.hpp"

// Transforms wrap tensors and read nothing.
namespace tensorkeep {

/// `count` indices: `start`, `start + step` and so on. `step` may be negative, but not 0.
struct Slice {
  std::uint64_t start = 0;
  std::uint64_t count = 0;
  std::int64_t step = 1;
};

/// Takes one slice for each leading dimension; the rest stay whole. The rank does not change.
Tensor slice(const Tensor& tensor, std::span<const Slice> slices);

/// The part inside `box`.
Tensor crop(const Tensor& tensor, const Box& box);

/// Dimension `d` of the result is dimension `order[d]` of the tensor.
Tensor permute(const Tensor& tensor, const std::vector<std::size_t>& order);
/// Swaps the last two dimensions.
Tensor transpose(const Tensor& tensor);

/// The same elements in another shape.
Tensor reshape(const Tensor& tensor, Shape shape);

/// Joins tensors of one dtype along `axis`. Their other dimensions must agree.
Tensor concatenate(const std::vector<Tensor>& tensors, std::size_t axis = 0);

struct Term {
  Tensor tensor;
  double factor = 1;
};

/// The sum of floats of one shape, each times its factor. It is computed in F32, or in F64 if a
/// term is. It has the first term's dtype, and a later cast still rounds only once.
Tensor weighted_sum(const std::vector<Term>& terms);

struct Piece {
  /// Where it lies in the whole.
  Shape start;
  Tensor tensor;
};

/// The tensor that `pieces` are parts of. Throws unless they cover it with no overlap; of pieces
/// with the same box, the first is taken.
Tensor assemble(TensorType type, std::vector<Piece> pieces);

/// Converts among F64, F32, F16, BF16 and the FP8 types, as torch does (docs/format.md).
Tensor cast(const Tensor& tensor, DType dtype);

using Selector = std::function<bool(const NamedTensor&)>;

/// Casts the tensors that `selector` accepts.
Checkpoint cast(const Checkpoint& checkpoint, DType dtype, const Selector& selector);
/// Casts the F64, F32, F16 and BF16 tensors, except the scales of quantized weights.
Checkpoint cast(const Checkpoint& checkpoint, DType dtype);

/// Puts each quantized weight's floats in the place of its parts: in `dtype`, which FP8 with no
/// scale gets too, or else in its own, from which a later cast still rounds only once. Throws the
/// checkpoint's `quantization_fault`.
Checkpoint dequantize(const Checkpoint& checkpoint, std::optional<DType> dtype = std::nullopt);

/// An F4 tensor as U8 of the same shape, with one 4-bit code in each byte.
Tensor unpack_f4(const Tensor& tensor);

}  // namespace tensorkeep
