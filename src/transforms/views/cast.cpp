#include "core/kernels/cast.hpp"

#include <algorithm>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/memory.hpp"
#include "core/tensor/held_bytes.hpp"
#include "tensorkeep/transform.hpp"
#include "transforms/views/cast_losses.hpp"
#include "transforms/views/read_within.hpp"

namespace tensorkeep {
namespace {

constexpr std::uint64_t cast_strip_bytes = mib;

class CastTensor final : public Tensor::Impl {
 public:
  CastTensor(Tensor input, DType dtype, std::shared_ptr<CastLosses> losses)
      : Impl({dtype, input.shape()}),
        input_(std::move(input)),
        in_size_(dtype_bits(input_.dtype()) / 8),
        losses_(std::move(losses)) {}

  void read(const Box& box, std::span<std::byte> out) const override {
    const auto read_strip = [&](std::uint64_t first, std::span<std::byte> strip) {
      read_within(input_, box, first, strip);
    };
    convert_in_strips(element_count(box.size), read_strip, out);
  }

  void read_run(std::uint64_t first, std::uint64_t count, std::span<std::byte> out) const override {
    if (const auto extent = input_.extent()) {
      // Fused with the read: each piece is converted wherever the source has it.
      scan_stored(*extent->source, {extent->range.offset + first * in_size_, count * in_size_},
                  [&](std::span<const std::byte> piece) { convert(piece, out); });
      return;
    }
    const auto read_strip = [&](std::uint64_t done, std::span<std::byte> strip) {
      input_.read_bytes((first + done) * in_size_, strip);
    };
    convert_in_strips(count, read_strip, out);
  }

  TensorInputs inputs() const override { return TensorInputs::in_step_with(input_); }

 private:
  /// Converts `in` to the front of `out`, and moves `out` past it.
  void convert(std::span<const std::byte> in, std::span<std::byte>& out) const {
    const std::size_t count = in.size() / in_size_;
    cast_elements(input_.dtype(), in.data(), type().dtype, out.data(), count);
    if (losses_) count_losses(input_.dtype(), in.data(), type().dtype, count, *losses_);
    out = out.subspan(count * dtype_bits(type().dtype) / 8);
  }

  template <class ReadStrip>
  void convert_in_strips(std::uint64_t count, const ReadStrip& read_strip,
                         std::span<std::byte> out) const {
    const std::uint64_t step = std::min(count, cast_strip_bytes / in_size_);
    const Scratch scratch(step * in_size_);
    for (std::uint64_t done = 0; done < count; done += step) {
      const auto strip = scratch.span().first(std::min(step, count - done) * in_size_);
      read_strip(done, strip);
      convert(strip, out);
    }
  }

  Tensor input_;
  std::uint64_t in_size_;
  std::shared_ptr<CastLosses> losses_;
};

}  // namespace

void check_castable(DType dtype) {
  if (!is_castable(dtype)) {
    fail(ErrorCode::invalid_argument,
         "casts are among F64, F32, F16, BF16 and the FP8 types, and {} is none of them",
         dtype_name(dtype));
  }
}

Tensor cast(const Tensor& tensor, DType dtype) { return counting_cast(tensor, dtype, nullptr); }

Tensor counting_cast(const Tensor& tensor, DType dtype, std::shared_ptr<CastLosses> losses) {
  if (const auto decode = tensor.decoder()) {
    // Losses are counted on the way from F32, in which weights are decoded. F64 loses nothing.
    if (!losses || dtype == DType::f64) return decode(dtype);
    return counting_cast(decode(DType::f32), dtype, std::move(losses));
  }
  if (tensor.dtype() == dtype) return tensor;
  check_castable(tensor.dtype());
  check_castable(dtype);
  return Tensor(std::make_shared<CastTensor>(tensor, dtype, std::move(losses)));
}

}  // namespace tensorkeep
