#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "tensorkeep/transfer.hpp"
#include "transforms/blocks/encoded_tensor.hpp"

namespace tensorkeep {

inline constexpr auto folder_schemes =
    std::to_array<std::string_view>({"fp8", "fp8-block", "mxfp4", "nf4"});

struct Quantization {
  Checkpoint checkpoint;
  std::vector<EncodedWeight> weights;
  /// The JSON of the `quantization_config`.
  std::string config;
};

/// Quantizes the linear layers of a float model, but for those that match a glob of `keep_float`.
Quantization quantize(const Checkpoint& model, std::string_view scheme, std::string_view model_type,
                      const std::vector<std::string>& keep_float);

}  // namespace tensorkeep
