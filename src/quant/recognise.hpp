#pragma once

#include <array>
#include <string_view>

#include "io/folder.hpp"
#include "tensorkeep/checkpoint.hpp"

namespace tensorkeep {

/// Where AutoGPTQ and AutoAWQ keep their settings, if not in the model's config.
inline constexpr auto quantization_files =
    std::to_array<std::string_view>({"quantize_config.json", "quant_config.json"});

/// Fills in `quantized` and `quantization_fault`, from the tensors and from the config in `folder`,
/// which may be null. A checkpoint of wide floats costs no read.
void recognise_quantized(Checkpoint& checkpoint, const Folder* folder);

}  // namespace tensorkeep
