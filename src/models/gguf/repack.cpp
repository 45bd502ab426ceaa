#include "models/gguf/repack.hpp"

#include <array>

#include "core/base/arithmetic.hpp"
#include "core/base/fail.hpp"
#include "core/base/memory.hpp"
#include "core/tensor/run_tensor.hpp"

namespace tensorkeep {
namespace {

constexpr std::uint64_t code_bytes = 16;
constexpr std::uint64_t mxfp4_block_bytes = 1 + code_bytes;

class RepackedTensor final : public RunTensor {
 public:
  explicit RepackedTensor(const Mxfp4Experts& experts)
      : RunTensor({DType::u8, {experts.scales.bytes() * mxfp4_block_bytes}}),
        inputs_{experts.codes, experts.scales} {}

  void read_run(std::uint64_t first, std::uint64_t count, std::span<std::byte> out) const override {
    const std::uint64_t start = first / mxfp4_block_bytes;
    const std::uint64_t blocks = divide_up(first + count, mxfp4_block_bytes) - start;
    const Scratch stored(blocks * mxfp4_block_bytes);
    const Scratch made(blocks * mxfp4_block_bytes);
    const auto codes = stored.span().first(blocks * code_bytes);
    const auto scales = stored.span().subspan(codes.size(), blocks);
    inputs_[0].read_bytes(start * code_bytes, codes);
    inputs_[1].read_bytes(start, scales);
    if (std::ranges::count(scales, std::byte{0xFF}) > 0)
      fail_damaged("one of the weight's scales is NaN");
    constexpr std::byte low{0x0F};
    for (std::uint64_t block = 0; block < blocks; ++block) {
      const std::byte* from = &codes[block * code_bytes];
      std::byte* to = made.data() + block * mxfp4_block_bytes;
      to[0] = scales[block];
      // gpt-oss puts neighbours in one byte, and GGUF values that are 16 apart.
      for (std::size_t at = 0; at < code_bytes / 2; ++at) {
        to[1 + 2 * at] = (from[at] & low) | (from[at + 8] << 4U);
        to[2 + 2 * at] = (from[at] >> 4U) | (from[at + 8] & ~low);
      }
    }
    std::copy_n(made.data() + first % mxfp4_block_bytes, count, out.data());
  }

  TensorInputs inputs() const override {
    return TensorInputs::of(inputs_, TensorInputs::Use::in_step);
  }

 private:
  std::array<Tensor, 2> inputs_;
};

}  // namespace

std::map<std::string, Mxfp4Experts> mxfp4_experts_in(const Checkpoint& checkpoint) {
  std::map<std::string, Mxfp4Experts> found;
  for (const QuantizedWeight& weight : checkpoint.quantized) {
    const Tensor* codes = checkpoint.tensors.find(weight.name + "_blocks");
    const Tensor* scales = checkpoint.tensors.find(weight.name + "_scales");
    if (weight.scheme != "MXFP4" || codes == nullptr || scales == nullptr ||
        codes->shape().size() != 4 || dtype_bits(scales->dtype()) != 8)
      continue;
    const Shape& blocks = codes->shape();
    found.emplace(
        weight.name,
        Mxfp4Experts{
            reinterpret(*codes, {DType::u8, {blocks[0], blocks[1], blocks[2] * code_bytes}}),
            reinterpret(*scales, {DType::u8, {blocks[0], blocks[1], blocks[2]}})});
  }
  return found;
}

Tensor repacked(const Mxfp4Experts& experts) {
  return Tensor(std::make_shared<RepackedTensor>(experts));
}

}  // namespace tensorkeep
