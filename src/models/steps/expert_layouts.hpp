#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "models/weights/weight.hpp"
#include "tensorkeep/model.hpp"

// Loaders take quantized experts one by one, and many float models store them fused.
namespace tensorkeep {

/// What Transformers does with experts that are stored one by one.
enum class SingleExperts : std::uint8_t {
  /// It has no place for them.
  unknown,
  /// It decodes and fuses them as it loads.
  fused_on_load,
  /// It takes only those under compressed-tensors and bitsandbytes, and only fused ones otherwise.
  when_quantized,
  /// It has no place for them, and vLLM has.
  for_vllm,
};
SingleExperts single_experts_of(std::string_view model_type);

/// What loaders call the module of the experts that a weight belongs to, also under Granite's
/// published names. Empty for any other weight.
std::string loaded_experts_module(std::string_view name);

/// A weight for each matrix of each expert in `fused`, with its outputs first. Empty unless
/// `fused` is a `gate_up_proj` or a `down_proj`, or Granite's like of one.
std::vector<Weight> split_experts(const Weight& fused, bool has_inputs_first,
                                  std::string_view model_type);

/// For a model that was just dequantized: fuses the experts that a float model cannot have one by
/// one.
Model with_experts_fused_again(const Model& model);

}  // namespace tensorkeep
