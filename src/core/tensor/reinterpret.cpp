#include <utility>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/tensor/run_tensor.hpp"

namespace tensorkeep {
namespace {

class ReinterpretedTensor final : public RunTensor {
 public:
  ReinterpretedTensor(TensorType type, Tensor input)
      : RunTensor(std::move(type)), input_(std::move(input)) {}

  void read_run(std::uint64_t first, std::uint64_t /*count*/,
                std::span<std::byte> out) const override {
    input_.read_bytes(first * dtype_bits(type().dtype) / 8, out);
  }
  std::optional<Extent> extent() const override { return input_.extent(); }
  TensorInputs inputs() const override { return TensorInputs::in_step_with(input_); }

 private:
  Tensor input_;
};

/// The input with dimensions of size 1 added or removed. A box stays one box, which matters for a
/// strip of columns: as runs, each would take a read of its own.
class SqueezedTensor final : public Tensor::Impl {
 public:
  SqueezedTensor(TensorType type, Tensor input) : Impl(std::move(type)), input_(std::move(input)) {}

  void read(const Box& box, std::span<std::byte> out) const override {
    if (out.empty()) return;
    Box wanted{Shape(input_.shape().size()), input_.shape()};
    std::size_t own = 0;
    for (std::size_t d = 0; d < wanted.size.size(); ++d) {
      if (input_.shape()[d] == 1) continue;
      while (type().shape[own] == 1) ++own;
      wanted.start[d] = box.start[own];
      wanted.size[d] = box.size[own++];
    }
    input_.read(wanted, out);
  }
  void read_run(std::uint64_t first, std::uint64_t /*count*/,
                std::span<std::byte> out) const override {
    input_.read_bytes(first * dtype_bits(type().dtype) / 8, out);
  }
  TensorInputs inputs() const override { return TensorInputs::in_step_with(input_); }

 private:
  Tensor input_;
};

TensorType squeezed(TensorType type) {
  std::erase(type.shape, std::uint64_t{1});
  return type;
}

}  // namespace

Tensor reinterpret(const Tensor& tensor, TensorType type) {
  if (type.bytes() != tensor.bytes()) {
    fail(ErrorCode::invalid_argument, "{} {} needs {} bytes, and the tensor has {}",
         dtype_name(type.dtype), format_shape(type.shape), type.bytes(), tensor.bytes());
  }
  if (type == tensor.type()) return tensor;
  if (auto extent = tensor.extent(); extent && dtype_bits(type.dtype) >= 8) {
    return stored_tensor(std::move(type), std::move(extent->source), extent->range.offset);
  }
  if (dtype_bits(type.dtype) >= 8 && squeezed(type) == squeezed(tensor.type()))
    return Tensor(std::make_shared<SqueezedTensor>(std::move(type), tensor));
  return Tensor(std::make_shared<ReinterpretedTensor>(std::move(type), tensor));
}

}  // namespace tensorkeep
