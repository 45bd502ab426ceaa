#pragma once

#include <array>
#include <string_view>

#include "core/io/folder.hpp"
#include "tensorkeep/checkpoint.hpp"

namespace tensorkeep {

/// Where AutoGPTQ, AutoAWQ and ModelOpt keep their settings. The first two are read.
inline constexpr auto quantization_files = std::to_array<std::string_view>(
    {"quantize_config.json", "quant_config.json", "hf_quant_config.json"});
/// Where a model's config keeps them, the older key first.
inline constexpr auto quantization_keys =
    std::to_array<std::string_view>({"compression_config", "quantization_config"});

/// Fills in `quantized` and `quantization_fault`, from the tensors and from the config in `folder`,
/// which may be null. A checkpoint of wide floats costs no read.
void recognise_quantized(Checkpoint& checkpoint, const Folder* folder);

}  // namespace tensorkeep
