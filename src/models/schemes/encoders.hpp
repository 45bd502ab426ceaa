#pragma once

#include <memory>
#include <string>
#include <vector>

#include "tensorkeep/checkpoint.hpp"
#include "tensorkeep/transfer.hpp"
#include "transforms/blocks/encoded_tensor.hpp"

// Each turns a float matrix, outputs first, into lazy tensors named by their suffixes.
namespace tensorkeep::quant {

using Tally = std::shared_ptr<LossTally>;

std::vector<NamedTensor> encode_nf4(const Tensor& weight, const Tally& tally);
std::vector<NamedTensor> encode_mxfp4(const Tensor& weight, const Tally& tally);

/// A weight whose scales must be found before its codes can be read.
class Fp8Weight {
 public:
  /// A scale is for `rows` by `columns` values, which divide the weight, and is stored as `dtype`.
  Fp8Weight(Tensor weight, std::uint64_t rows, std::uint64_t columns, DType dtype);

  Tensor codes(const Tally& tally) const;
  Tensor scales() const;

  /// Reads every weight once, in parallel.
  static void find_scales(const std::vector<std::pair<std::string, Fp8Weight>>& weights,
                          const TransferOptions& options);

 private:
  void find_scales(std::uint64_t first_row, std::uint64_t rows) const;

  Tensor weight_;
  std::uint64_t rows_;
  std::uint64_t columns_;
  TensorType scales_type_;
  Buffer scales_;
};

}  // namespace tensorkeep::quant
