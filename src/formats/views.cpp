#include "formats/views.hpp"

#include <utility>

#include "core/base/fail.hpp"

namespace tensorkeep {
namespace {

class CheckedTensor final : public Tensor::Impl {
 public:
  CheckedTensor(Tensor input, std::shared_ptr<const ZipMember> member)
      : Impl(input.type()), input_(std::move(input)), member_(std::move(member)) {}

  void read(const Box& box, std::span<std::byte> out) const override {
    input_.read(box, out);
    if (out.size() == bytes()) member_->verify();
  }
  void read_run(std::uint64_t first, std::uint64_t /*count*/,
                std::span<std::byte> out) const override {
    const std::uint64_t offset = first * (dtype_bits(type().dtype) / 8);
    input_.read_bytes(offset, out);
    if (offset + out.size() == bytes()) member_->verify();
  }
  std::optional<StridedLayout> layout() const override { return input_.layout(); }
  TensorInputs inputs() const override { return TensorInputs::in_step_with(input_); }

 private:
  Tensor input_;
  std::shared_ptr<const ZipMember> member_;
};

class FlippedTensor final : public Tensor::Impl {
 public:
  FlippedTensor(Tensor input, bool real, bool imaginary)
      : Impl(input.type()), input_(std::move(input)), real_(real), imaginary_(imaginary) {}

  void read(const Box& box, std::span<std::byte> out) const override {
    input_.read(box, out);
    flip(out);
  }
  void read_run(std::uint64_t first, std::uint64_t /*count*/,
                std::span<std::byte> out) const override {
    input_.read_bytes(first * (dtype_bits(type().dtype) / 8), out);
    flip(out);
  }
  TensorInputs inputs() const override { return TensorInputs::in_step_with(input_); }

 private:
  void flip(std::span<std::byte> values) const {
    constexpr std::byte sign{0x80};
    const std::size_t size = dtype_bits(type().dtype) / 8;
    const bool is_complex = type().dtype == DType::c64;
    for (std::size_t at = 0; at < values.size(); at += size) {
      if (real_) values[at + (is_complex ? size / 2 : size) - 1] ^= sign;
      if (imaginary_ && is_complex) values[at + size - 1] ^= sign;
    }
  }

  Tensor input_;
  bool real_;
  bool imaginary_;
};

}  // namespace

Tensor with_crc_check(Tensor tensor, std::shared_ptr<const ZipMember> member,
                      std::uint64_t data_offset) {
  if (!member || tensor.bytes() == 0) return tensor;
  const auto extent = tensor.extent();
  if (extent && extent->range == Range{data_offset, member->size() - data_offset}) return tensor;
  return Tensor(std::make_shared<CheckedTensor>(std::move(tensor), std::move(member)));
}

Tensor with_signs_flipped(Tensor tensor, bool real, bool imaginary) {
  if (!real && !imaginary) return tensor;
  if (!is_wide_float(tensor.dtype()) && tensor.dtype() != DType::c64) {
    fail(ErrorCode::unsupported, "it is lazily negated. Save its `.resolve_neg()`");
  }
  return Tensor(std::make_shared<FlippedTensor>(std::move(tensor), real, imaginary));
}

}  // namespace tensorkeep
