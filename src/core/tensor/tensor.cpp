#include "tensorkeep/tensor.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/runs.hpp"
#include "core/base/text.hpp"
#include "core/tensor/read_profile.hpp"

namespace tensorkeep {
namespace {

bool is_inside(const Box& box, const Shape& shape) {
  if (box.start.size() != shape.size() || box.size.size() != shape.size()) return false;
  for (std::size_t d = 0; d < shape.size(); ++d) {
    if (!fits(box.start[d], box.size[d], shape[d])) return false;
  }
  return true;
}

}  // namespace

Tensor::Impl::Impl(TensorType type) : type_(std::move(type)), bytes_(type_.bytes()) {}

void Tensor::Impl::read_run(std::uint64_t first, std::uint64_t count,
                            std::span<std::byte> out) const {
  for_each_box(type_.shape, first, count, [&](const Box& box) {
    const std::uint64_t size = byte_size(type_.dtype, box.size);
    read(box, out.first(size));
    out = out.subspan(size);
  });
}

TensorInputs Tensor::Impl::inputs() const { return {}; }

unsigned Tensor::Impl::depth() const { return profile_of(inputs()).as_depth(); }

bool Tensor::Impl::prepare() const {
  // Of several inputs, or of one that is read in part, a read may never wait for what this did.
  const TensorInputs beneath = inputs();
  if (beneath.tensors.size() != 1 || beneath.use != TensorInputs::Use::in_step) return true;
  return with_file(beneath.file, [&] { return beneath.tensors.front().prepare(); });
}

TensorInputs Tensor::inputs() const { return impl_->inputs(); }

void Tensor::read(const Box& box, std::span<std::byte> out) const {
  if (!is_inside(box, shape())) {
    fail(ErrorCode::invalid_argument, "a box of size {} at {} does not lie inside the shape {}",
         format_shape(box.size), format_shape(box.start), format_shape(shape()));
  }
  if (const std::uint64_t size = byte_size(dtype(), box.size); size != out.size()) {
    fail(ErrorCode::invalid_argument, "the box needs a buffer of {} bytes, not {}", size,
         out.size());
  }
  if (!out.empty()) impl_->read(box, out);
}

void Tensor::read_bytes(std::uint64_t offset, std::span<std::byte> out) const {
  if (!fits(offset, out.size(), bytes())) {
    fail(ErrorCode::invalid_argument, "{} bytes at offset {} do not lie inside its {} bytes",
         out.size(), offset, bytes());
  }
  // A unit is the fewest elements that fill whole bytes.
  const unsigned bits = dtype_bits(dtype());
  const std::uint64_t unit_bytes = std::lcm(bits, 8U) / 8;
  const std::uint64_t unit_elements = unit_bytes * 8 / bits;
  while (!out.empty()) {
    const std::uint64_t first = offset / unit_bytes * unit_elements;
    const std::uint64_t lead = offset % unit_bytes;
    std::uint64_t size = round_down(out.size(), unit_bytes);
    if (lead == 0 && size > 0) {
      impl_->read_run(first, size / unit_bytes * unit_elements, out.first(size));
    } else {
      std::array<std::byte, 8> unit{};
      impl_->read_run(first, unit_elements, std::span(unit).first(unit_bytes));
      size = std::min<std::uint64_t>(unit_bytes - lead, out.size());
      std::ranges::copy(std::span(unit).subspan(lead, size), out.begin());
    }
    offset += size;
    out = out.subspan(size);
  }
}

void Tensor::expect_dtype(DType wanted) const {
  if (dtype() != wanted) {
    fail(ErrorCode::invalid_argument, "the tensor holds {}, not {}. Cast it first",
         dtype_name(dtype()), dtype_name(wanted));
  }
}

}  // namespace tensorkeep
