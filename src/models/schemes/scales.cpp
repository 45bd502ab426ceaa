#include "models/schemes/scales.hpp"

#include "core/base/text.hpp"
#include "models/schemes/marks.hpp"
#include "models/schemes/schemes.hpp"

namespace tensorkeep::quant {
namespace {

constexpr Words sure_starts =
    "weight_scale input_scale activation_scale scale_weight scale_input k_scale v_scale q_scale "
    "kv_scale prob_scale";
constexpr Words hints_beside_codes = "scale zero biases codebook";

constexpr Words attention_scales =
    "k_scale v_scale q_scale kv_scale prob_scale prob_output_scale k_zero_point v_zero_point "
    "q_zero_point k_cache.scale v_cache.scale qscale_act";

bool is_named_by_a_scheme(std::string_view name) {
  return std::ranges::any_of(
      schemes, [&](const Scheme* scheme) { return scheme->scale_names.has_end_of(name); });
}

}  // namespace

bool is_attention_scale(const NamedTensor& entry) {
  return entry.tensor.type().elements() == 1 && attention_scales.has_end_of(entry.name) &&
         Words("attn attention").has_part_of(entry.name);
}

ScaleFinder::ScaleFinder(const Checkpoint& checkpoint) {
  for (const OtherScale& scale : checkpoint.other_scales) declared_.insert(scale.name);
  for (const auto& [name, tensor] : checkpoint.tensors) {
    const auto [module, leaf] = split_module(name);
    const DType dtype = tensor.dtype();
    if (is_float8(dtype) || dtype_bits(dtype) < 8) {
      narrow_.insert({name, module});
    } else if (may_be_codes(dtype)) {
      coded_.insert(name);
      if (!module.empty() || leaf.ends_with("weight")) coded_.insert(module);
    }
    if (leaf == "absmax") float_codes_.insert(module);
    if ((leaf == "scales" || leaf == "biases") && !module.empty() && tensor.shape().size() >= 2)
      bare_.insert(module);
  }
  for (std::size_t at = 0; at < checkpoint.tensors.size() && !bare_.empty(); ++at) {
    const auto [module, leaf] = split_module(checkpoint.tensors[at].name);
    if (!Words("scales biases bias").contains(leaf)) bare_.erase(module);
  }
}

bool ScaleFinder::is_scale(const NamedTensor& entry) const {
  const std::string_view name = entry.name;
  if (declared_.contains(name)) return true;
  const auto [module, leaf] = split_module(name);
  if (leaf == "weight" || leaf == "bias") return float_codes_.contains(name);
  if (leaf.ends_with("scale_inv") || sure_starts.has_start_of(leaf) || is_named_by_a_scheme(name) ||
      is_mark(name) || bare_.contains(module))
    return true;
  if (coded_.contains(module) && hints_beside_codes.has_part_of(lower_case(leaf))) return true;
  if (leaf.find("scale") == std::string_view::npos) return false;
  // ONNX has `w_scale` beside `w`, `w_quantized` or `w_zero_point`.
  const std::string stem(name.substr(0, name.rfind("_scale")));
  const std::string_view parent = split_module(module).first;
  return coded_.contains(stem) || coded_.contains(stem + "_quantized") ||
         coded_.contains(stem + "_zero_point") || narrow_.contains(module) ||
         (!parent.empty() && narrow_.contains(parent));
}

}  // namespace tensorkeep::quant
