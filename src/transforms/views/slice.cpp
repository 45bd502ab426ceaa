#include <algorithm>
#include <utility>
#include <vector>

#include "core/base/arithmetic.hpp"
#include "core/base/memory.hpp"
#include "core/base/runs.hpp"
#include "core/kernels/strided_copy.hpp"
#include "tensorkeep/transform.hpp"
#include "transforms/views/unrounded.hpp"

namespace tensorkeep {
namespace {

constexpr std::uint64_t largest_hull = mib;

/// The index of a slice's `position`th element. Unsigned wrap-around handles negative steps.
std::uint64_t index_at(const Slice& slice, std::uint64_t position) {
  return slice.start + position * static_cast<std::uint64_t>(slice.step);
}

bool is_inside(const Slice& slice, std::uint64_t size) {
  if (slice.step == 0) return false;
  if (slice.count == 0) return true;
  if (slice.start >= size) return false;
  const std::uint64_t room = slice.step > 0 ? size - 1 - slice.start : slice.start;
  return slice.count - 1 <= room / magnitude(slice.step);
}

/// One checked slice for each dimension.
std::vector<Slice> complete(std::span<const Slice> given, const Shape& shape) {
  if (given.size() > shape.size()) {
    fail(ErrorCode::invalid_argument, "{} slices are too many for {} dimensions", given.size(),
         shape.size());
  }
  std::vector<Slice> slices(shape.size());
  for (std::size_t d = 0; d < shape.size(); ++d) {
    slices[d] = d < given.size() ? given[d] : Slice{0, shape[d]};
    if (!is_inside(slices[d], shape[d])) {
      fail(ErrorCode::invalid_argument,
           "{} indices from {} in steps of {} do not lie inside dimension {}, of size {}",
           slices[d].count, slices[d].start, slices[d].step, d, shape[d]);
    }
    if (slices[d].count <= 1) slices[d].step = 1;
  }
  return slices;
}

/// A slice of a tensor that has no strided layout: it reads the dense hull and picks from that.
class SlicedTensor final : public Tensor::Impl {
 public:
  SlicedTensor(TensorType type, Tensor input, std::vector<Slice> slices)
      : Impl(std::move(type)), input_(std::move(input)), slices_(std::move(slices)) {}

  void read(const Box& box, std::span<std::byte> out) const override {
    Box hull = box;
    bool dense = true;
    for (std::size_t d = 0; d < slices_.size(); ++d) {
      const std::uint64_t first = index_at(slices_[d], box.start[d]);
      const std::uint64_t last = index_at(slices_[d], box.start[d] + box.size[d] - 1);
      hull.start[d] = std::min(first, last);
      hull.size[d] = std::max(first, last) - hull.start[d] + 1;
      dense = dense && (slices_[d].step == 1 || box.size[d] == 1);
    }
    if (dense) {
      input_.read(hull, out);
    } else if (byte_size(type().dtype, hull.size) > largest_hull) {
      read_halves(box, out);
    } else {
      pick(hull, box, out);
    }
  }

  TensorInputs inputs() const override { return TensorInputs::part_of(input_); }

 private:
  void read_halves(Box box, std::span<std::byte> out) const {
    std::size_t d = 0;
    while (box.size[d] == 1) ++d;
    const std::uint64_t size = box.size[d];
    const std::uint64_t front_bytes = out.size() / size * (size / 2);
    box.size[d] = size / 2;
    read(box, out.first(front_bytes));
    box.start[d] += size / 2;
    box.size[d] = size - size / 2;
    read(box, out.subspan(front_bytes));
  }

  void pick(const Box& hull, const Box& box, std::span<std::byte> out) const {
    const std::uint64_t element = dtype_bits(type().dtype) / 8;
    const Scratch scratch(byte_size(type().dtype, hull.size));
    input_.read(hull, scratch.span());
    std::vector<std::int64_t> strides = dense_strides(hull.size, element);
    const std::byte* origin = scratch.data();
    for (std::size_t d = 0; d < strides.size(); ++d) {
      if (box.size[d] == 1) continue;
      if (slices_[d].step < 0) origin += static_cast<std::int64_t>(hull.size[d] - 1) * strides[d];
      strides[d] *= slices_[d].step;
    }
    const CopyPlan plan = plan_gather(box.size, strides, element);
    strided_copy(origin, out.data(), plan.axes, plan.block);
  }

  Tensor input_;
  std::vector<Slice> slices_;
};

/// F4 and F6 are sliced as the bytes that hold them.
Tensor slice_packed(const Tensor& tensor, std::vector<Slice> slices, TensorType type) {
  // Trailing dimensions that are one run fold into one row, so only its ends need be on bytes.
  Shape shape = tensor.shape();
  while (shape.size() > 1) {
    const std::uint64_t row = shape.back();
    const Slice inner = slices.back();
    const Slice outer = slices[slices.size() - 2];
    if (inner.step != 1 || outer.step != 1 || (inner.count != row && outer.count != 1)) break;
    shape.pop_back();
    slices.pop_back();
    shape.back() *= row;
    slices.back() = {outer.start * row + inner.start, (outer.count - 1) * row + inner.count};
  }
  const unsigned bits = dtype_bits(type.dtype);
  Slice& last = slices.back();
  for (std::uint64_t* elements : {&shape.back(), &last.start, &last.count}) {
    if (*elements * bits % 8 != 0 || last.step != 1) {
      throw make_error(ErrorCode::invalid_argument,
                       "a slice of {} values must take whole bytes from each row",
                       dtype_name(type.dtype))
          .known_as("the slice does not end up at a byte boundary");
    }
    *elements = *elements * bits / 8;
  }
  return reinterpret(slice(reinterpret(tensor, {DType::u8, shape}), slices), std::move(type));
}

}  // namespace

Tensor slice(const Tensor& tensor, std::span<const Slice> slices) {
  std::vector<Slice> all = complete(slices, tensor.shape());
  if (tensor.decoder())
    return view_unrounded(tensor, [all](const Tensor& values) { return slice(values, all); });
  TensorType type{tensor.dtype(), {}};
  type.shape.reserve(all.size());
  for (const Slice& each : all) type.shape.push_back(each.count);
  if (type.elements() == 0) return memory_tensor(std::move(type), {});
  if (dtype_bits(type.dtype) < 8) return slice_packed(tensor, std::move(all), std::move(type));

  auto layout = tensor.layout();
  if (!layout) {
    return Tensor(std::make_shared<SlicedTensor>(std::move(type), tensor, std::move(all)));
  }
  for (std::size_t d = 0; d < all.size(); ++d) {
    layout->offset += all[d].start * static_cast<std::uint64_t>(layout->strides[d]);
    layout->strides[d] *= all[d].step;
  }
  return strided_tensor(std::move(type), std::move(*layout));
}

}  // namespace tensorkeep
