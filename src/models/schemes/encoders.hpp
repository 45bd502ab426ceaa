#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tensorkeep/checkpoint.hpp"
#include "transforms/blocks/encoded_tensor.hpp"

// Each turns a float matrix, outputs first, into lazy tensors named by their suffixes.
namespace tensorkeep::quant {

using Tally = std::shared_ptr<LossTally>;

inline constexpr std::size_t nf4_block = 64;

std::vector<NamedTensor> encode_nf4(const Tensor& weight, const Tally& tally);
std::vector<NamedTensor> encode_mxfp4(const Tensor& weight, const Tally& tally);

/// One for all of `weights`, from a first pass over them.
Tensor nvfp4_global_scale(std::span<const NamedTensor> weights);
std::vector<NamedTensor> encode_nvfp4(const Tensor& weight, const Tensor& global_scale,
                                      const Tally& tally);

/// Its scales take a first pass over the weight, which runs when they or the codes are first read.
class Fp8Weight {
 public:
  /// A scale is for `rows` by `columns` values, which divide the weight, and is stored as `dtype`.
  /// An error in the first pass names the weight as `name`.
  Fp8Weight(std::string name, Tensor weight, std::uint64_t rows, std::uint64_t columns,
            DType dtype);

  Tensor codes(const Tally& tally) const;
  Tensor scales() const { return scales_; }

 private:
  Tensor weight_;
  std::uint64_t rows_;
  std::uint64_t columns_;
  Tensor scales_;
};

}  // namespace tensorkeep::quant
