#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/memory.hpp"
#include "core/tensor/run_tensor.hpp"
#include "tensorkeep/transform.hpp"

namespace tensorkeep {
namespace {

class UnpackedTensor final : public RunTensor {
 public:
  explicit UnpackedTensor(Tensor input)
      : RunTensor({DType::u8, input.shape()}), input_(std::move(input)) {}

  void read_run(std::uint64_t first, std::uint64_t count, std::span<std::byte> out) const override {
    const std::uint64_t lead = first % 2;
    const Scratch packed(divide_up(lead + count, 2));
    input_.read_bytes(first / 2, packed.span());
    // The first value of a pair is in the low bits, as in torch's float4_e2m1fn_x2.
    for (std::uint64_t index = 0; index < count; ++index) {
      const std::uint64_t nibble = lead + index;
      out[index] = (packed.data()[nibble / 2] >> (nibble % 2 * 4)) & std::byte{0x0F};
    }
  }
  TensorInputs inputs() const override { return TensorInputs::in_step_with(input_); }

 private:
  Tensor input_;
};

}  // namespace

Tensor unpack_f4(const Tensor& tensor) {
  if (tensor.dtype() != DType::f4) {
    fail(ErrorCode::invalid_argument, "only F4 can be unpacked, not {}",
         dtype_name(tensor.dtype()));
  }
  return Tensor(std::make_shared<UnpackedTensor>(tensor));
}

}  // namespace tensorkeep
