#pragma once

#include <string>
#include <utility>

#include "core/base/fail.hpp"
#include "core/tensor/run_tensor.hpp"

namespace tensorkeep {

/// Makes a fault in a tensor's values name the input, and not the file that is being written.
inline Tensor read_from(std::string file, const Tensor& tensor) {
  class Named final : public RunTensor {
   public:
    Named(std::string name, Tensor input)
        : RunTensor(input.type()), file_(std::move(name)), input_(std::move(input)) {}

    void read_run(std::uint64_t first, std::uint64_t /*count*/,
                  std::span<std::byte> out) const override {
      with_file(file_, [&] { input_.read_bytes(first * dtype_bits(type().dtype) / 8, out); });
    }
    TensorInputs inputs() const override {
      return {.tensors = {&input_, 1}, .use = TensorInputs::Use::in_step, .file = file_};
    }

   private:
    std::string file_;
    Tensor input_;
  };
  return tensor.extent() ? tensor : Tensor(std::make_shared<Named>(std::move(file), tensor));
}

}  // namespace tensorkeep
