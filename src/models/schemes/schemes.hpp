#pragma once

#include <span>

#include "models/schemes/settings.hpp"
#include "models/schemes/weight_builder.hpp"
#include "models/schemes/writers.hpp"

// The table of schemes. It serves reading, cutting, writing, and telling which tensors are scales.
namespace tensorkeep::quant {

struct Scheme {
  /// Its `quant_method`.
  std::string_view method;
  /// The weight whose codes `entry` holds, with how to decode and to cut it; empty if it holds none
  /// of this scheme's.
  std::optional<QuantizedWeight> (*recognise)(const Settings& settings, const TensorMap& tensors,
                                              const NamedTensor& entry);
  /// Throws for a setting that is neither applied nor known to be harmless.
  void (*check)(const Settings& settings);
  /// How the names of its float parts end, if no float model has such names.
  Words scale_names;
  /// Its tensors say all that there is to know, so it needs no config.
  bool is_evident = false;
  /// What `quantize` can write in it.
  std::span<const Writer* const> writers;
};

extern const Scheme fp8_scheme;
extern const Scheme fbgemm_scheme;
extern const Scheme mxfp8_scheme;
extern const Scheme mistral_scheme;
extern const Scheme modelopt_scheme;
extern const Scheme mxfp4_scheme;
extern const Scheme gptq_scheme;
extern const Scheme awq_scheme;
extern const Scheme compressed_tensors_scheme;
extern const Scheme bitsandbytes_scheme;
extern const Scheme mlx_scheme;
extern const Scheme torchao_scheme;

inline constexpr auto schemes = std::to_array<const Scheme*>(
    {&fp8_scheme, &fbgemm_scheme, &mxfp4_scheme, &gptq_scheme, &awq_scheme,
     &compressed_tensors_scheme, &bitsandbytes_scheme, &mlx_scheme, &modelopt_scheme, &mxfp8_scheme,
     &mistral_scheme, &torchao_scheme});

/// As `Scheme::recognise`, for NVFP4 and MXFP8 in a file with ComfyUI's marks.
std::optional<QuantizedWeight> recognise_comfy_blocks(const Settings& settings,
                                                      const TensorMap& tensors,
                                                      const NamedTensor& entry);

/// Removes what torchao says of its tensors from a file's metadata.
void remove_torchao_metadata(Metadata& metadata);

/// Settings of any scheme that say only which modules were quantized.
inline constexpr Words module_keys =
    "quant_method modules_to_not_convert modules_to_convert ignored_layers";
/// AutoRound exports GPTQ, AWQ and FP8, and adds how it tuned them and treats activations.
inline constexpr Words auto_round_keys =
    "autoround_version provider iters lr minmax_lr seqlen nsamples n_samples batch_size train_bs "
    "gradient_accumulate_steps amp low_gpu_mem_usage enable_quanted_input use_quant_input "
    "enable_minmax_tuning enable_norm_bias_tuning scale_dtype dataset sym act_bits act_group_size "
    "act_sym act_dynamic act_data_type static_kv_dtype static_kv_granularity "
    "static_attention_dtype static_attention_granularity quant_block_list to_quant_block_names "
    "block_name_to_quantize";

}  // namespace tensorkeep::quant
