#pragma once

#include <cstdint>
#include <string>

#include "models/architectures/gguf_keys.hpp"

namespace tensorkeep::families {

/// The RoPE settings of the layers of one type, such as "full_attention", in today's form whichever
/// the config has: they have `rope_type`, `rope_theta` and `partial_rotary_factor`. In an older
/// config, scaling is for full attention only, and `rope_local_base_freq` is the others' base.
Settings& rope_of(Settings& config, const std::string& layer_type = "full_attention");

/// What llama.cpp's code for one architecture takes, besides linear scaling and plain YaRN.
struct RopeSupport {
  /// Llama 3's scaling, as `rope_freqs.weight`.
  bool factors = false;
  bool longrope = false;
  /// A `partial_rotary_factor` below 1.
  bool partial = false;
  bool yarn_betas = false;
  /// If not 0, YaRN's `mscale_all_dim` is written, times this, and the family checks its effect.
  double log_multiplier = 0;
};

/// Writes the `rope.*` keys for heads of this size.
void export_rope(GgufExport& out, Settings& rope, std::uint64_t head,
                 const RopeSupport& support = {});
/// The `rope_parameters` that export to the file's keys.
EditableJson import_rope(GgufImport& in, std::uint64_t head, const RopeSupport& support = {});

}  // namespace tensorkeep::families
