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
  return Tensor(std::make_shared<ReinterpretedTensor>(std::move(type), tensor));
}

}  // namespace tensorkeep
