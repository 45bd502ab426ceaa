#pragma once

#include "tensorkeep/tensor.hpp"

namespace tensorkeep {

/// A base for tensors that are natural to read in row-major runs. Boxes are cut into those.
class RunTensor : public Tensor::Impl {
 public:
  using Impl::Impl;

  void read(const Box& box, std::span<std::byte> out) const final;
  void read_run(std::uint64_t first, std::uint64_t count,
                std::span<std::byte> out) const override = 0;
};

}  // namespace tensorkeep
