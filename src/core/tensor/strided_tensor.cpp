#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/runs.hpp"
#include "core/base/text.hpp"
#include "core/tensor/gather.hpp"
#include "core/tensor/held_bytes.hpp"
#include "tensorkeep/tensor.hpp"

namespace tensorkeep {
namespace {

std::uint64_t element_bytes(const TensorType& type) { return dtype_bits(type.dtype) / 8; }

void read_strided(const TensorType& type, const StridedLayout& layout, const Box& box,
                  std::span<std::byte> out) {
  std::uint64_t origin = layout.offset;
  for (std::size_t d = 0; d < box.start.size(); ++d) {
    origin += box.start[d] * static_cast<std::uint64_t>(layout.strides[d]);  // wraps if negative
  }
  gather(*layout.source, origin, plan_gather(box.size, layout.strides, element_bytes(type)),
         out.data());
  if (layout.byte_order != std::endian::little) {
    swap_bytes(out, type.dtype == DType::c64 ? sizeof(float) : element_bytes(type));
  }
}

void check_inside(const Source& source, Range range) {
  if (!fits(range.offset, range.size, source.size())) {
    throw make_error(ErrorCode::corrupt, "its {} bytes at offset {} lie outside its storage of {}",
                     with_commas(range.size), with_commas(range.offset), with_commas(source.size()))
        .in_file(source.name());
  }
}

class StoredTensor final : public Tensor::Impl {
 public:
  StoredTensor(TensorType type, std::shared_ptr<const Source> source, std::uint64_t offset)
      : Impl(std::move(type)), source_(std::move(source)), offset_(offset) {
    check_inside(*source_, {offset_, bytes()});
  }

  void read(const Box& box, std::span<std::byte> out) const override {
    read_strided(type(), dense_layout(), box, out);
  }
  void read_run(std::uint64_t first, std::uint64_t /*count*/,
                std::span<std::byte> out) const override {
    read_stored(*source_, offset_ + first * element_bytes(type()), out);
  }
  std::optional<Extent> extent() const override { return Extent{source_, {offset_, bytes()}}; }
  std::optional<StridedLayout> layout() const override { return dense_layout(); }
  unsigned depth() const override { return source_->depth({offset_, bytes()}); }

 private:
  StridedLayout dense_layout() const {
    return {source_, offset_, dense_strides(type().shape, element_bytes(type()))};
  }

  std::shared_ptr<const Source> source_;
  std::uint64_t offset_;
};

class StridedTensor final : public Tensor::Impl {
 public:
  StridedTensor(TensorType type, StridedLayout layout, Range footprint)
      : Impl(std::move(type)), layout_(std::move(layout)), footprint_(footprint) {}

  void read(const Box& box, std::span<std::byte> out) const override {
    read_strided(type(), layout_, box, out);
  }
  std::optional<StridedLayout> layout() const override { return layout_; }
  unsigned depth() const override { return layout_.source->depth(footprint_); }

 private:
  StridedLayout layout_;
  Range footprint_;
};

}  // namespace

Tensor stored_tensor(TensorType type, std::shared_ptr<const Source> source, std::uint64_t offset) {
  if (dtype_bits(type.dtype) < 8) {
    const Tensor packed = stored_tensor({DType::u8, {type.bytes()}}, std::move(source), offset);
    return reinterpret(packed, std::move(type));
  }
  return Tensor(std::make_shared<StoredTensor>(std::move(type), std::move(source), offset));
}

Tensor strided_tensor(TensorType type, StridedLayout layout) {
  if (dtype_bits(type.dtype) < 8 || layout.strides.size() != type.shape.size()) {
    fail(ErrorCode::invalid_argument,
         "a strided view needs a dtype of whole bytes and one stride for each dimension");
  }
  if (type.bytes() == 0) return stored_tensor(std::move(type), std::move(layout.source), 0);

  // Checked before any axes are merged: this bounds every product that a read computes.
  CopyPlan unmerged{{}, element_bytes(type)};
  for (std::size_t d = 0; d < type.shape.size(); ++d) {
    if (type.shape[d] > 1) unmerged.axes.push_back({type.shape[d], layout.strides[d], 0});
  }
  const Range range = footprint(unmerged, layout.offset);
  check_inside(*layout.source, range);

  const bool dense = plan_gather(type.shape, layout.strides, element_bytes(type)).axes.empty();
  if (dense && layout.byte_order == std::endian::little) {
    return stored_tensor(std::move(type), std::move(layout.source), layout.offset);
  }
  return Tensor(std::make_shared<StridedTensor>(std::move(type), std::move(layout), range));
}

Tensor memory_tensor(TensorType type, Bytes bytes) {
  if (type.bytes() != bytes.span.size()) {
    throw make_error(ErrorCode::invalid_argument, "{} {} needs {} bytes, and {} were given",
                     dtype_name(type.dtype), format_shape(type.shape), type.bytes(),
                     bytes.span.size())
        .known_as("invalid shape, data type, or offset for tensor");
  }
  return stored_tensor(std::move(type), memory_source(std::move(bytes)), 0);
}

}  // namespace tensorkeep
