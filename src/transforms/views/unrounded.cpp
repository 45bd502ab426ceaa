#include "transforms/views/unrounded.hpp"

namespace tensorkeep {
namespace {

class UnroundedTensor final : public Tensor::Impl {
 public:
  UnroundedTensor(Tensor values, std::function<Tensor(DType)> decode)
      : Impl(values.type()), values_(std::move(values)), decode_(std::move(decode)) {}

  void read(const Box& box, std::span<std::byte> out) const override { values_.read(box, out); }
  void read_run(std::uint64_t first, std::uint64_t /*count*/,
                std::span<std::byte> out) const override {
    values_.read_bytes(first * dtype_bits(type().dtype) / 8, out);
  }
  std::optional<Extent> extent() const override { return values_.extent(); }
  std::optional<StridedLayout> layout() const override { return values_.layout(); }
  TensorInputs inputs() const override { return TensorInputs::in_step_with(values_); }
  std::function<Tensor(DType)> decoder() const override { return decode_; }

 private:
  Tensor values_;
  std::function<Tensor(DType)> decode_;
};

}  // namespace

Tensor unrounded(DType dtype, std::function<Tensor(DType)> decode) {
  Tensor values = decode(dtype);
  return Tensor(std::make_shared<UnroundedTensor>(std::move(values), std::move(decode)));
}

Tensor view_unrounded(const Tensor& tensor, std::function<Tensor(const Tensor&)> view) {
  return unrounded(tensor.dtype(), [decode = tensor.decoder(), view = std::move(view)](
                                       DType dtype) { return view(decode(dtype)); });
}

}  // namespace tensorkeep
