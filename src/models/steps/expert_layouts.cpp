#include "models/steps/expert_layouts.hpp"

#include <map>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "models/config/model_config.hpp"
#include "models/derive/derive.hpp"
#include "models/schemes/float_modules.hpp"
#include "tensorkeep/transform.hpp"
#include "transforms/views/unrounded.hpp"

namespace tensorkeep {
namespace {

constexpr Words types_fused_on_load =
    "deepseek_v2 deepseek_v3 deepseek_v32 flex_olmo glm4_moe glm4_moe_lite glm4v_moe mixtral olmoe "
    "qwen2_moe qwen3_5_moe qwen3_5_moe_text qwen3_moe qwen3_next";
constexpr Words types_for_vllm =
    "gemma4 gemma4_text gemma4_unified gemma4_unified_text granitemoe qwen3_vl_moe "
    "qwen3_vl_moe_text";
constexpr std::string_view granite_gate_up = ".input_linear.weight";
constexpr std::string_view granite_down = ".output_linear.weight";

/// How the published models of a family store the experts of one layer.
struct FusedLayout {
  std::string gate_up;
  std::string down;
  bool has_inputs_first;
};

FusedLayout fused_layout_of(const Model& model, std::string_view model_type,
                            const std::string& module) {
  const std::string block(split_module(module).first);
  if (model.checkpoint.tensors.find(block + ".router.layer.weight") != nullptr)
    return {block + std::string(granite_gate_up), block + std::string(granite_down), false};
  // Transformers turns Qwen3-VL's only where their shapes show the need, and a square one does not.
  const Tensor* down = model.checkpoint.tensors.find(module + ".0.down_proj.weight");
  const Shape shape = down != nullptr ? down->shape() : Shape();
  const bool has_square = shape.size() == 2 && (shape[0] == shape[1] || shape[0] == 2 * shape[1]);
  return {module + ".gate_up_proj", module + ".down_proj",
          model_type.starts_with("llama4") || (model_type.starts_with("qwen3_vl") && !has_square)};
}

/// The weights of one layer's experts, by what follows the module in their names.
using SingleWeights = std::map<std::string, Weight*>;

bool is_single_expert(std::string_view name) {
  const std::string_view module = quant::experts_module(name);
  return !module.empty() && name.ends_with("_proj.weight") &&
         parse_count(split_module(split_module(name.substr(module.size() + 1)).first).first);
}

/// With the outputs of each expert's `matrices` joined. Empty if a selection has left out some.
std::optional<Tensor> fused_from(const SingleWeights& singles,
                                 std::initializer_list<const char*> matrices,
                                 bool has_inputs_first) {
  const std::uint64_t count = singles.size() / 3;
  std::vector<Tensor> all;
  for (std::uint64_t expert = 0; expert < count; ++expert) {
    for (const char* matrix : matrices) {
      const auto found = singles.find(fmt::format("{}.{}.weight", expert, matrix));
      if (found == singles.end()) return std::nullopt;
      all.push_back(found->second->parts.front().tensor);
    }
  }
  if (all.empty() || singles.size() % 3 != 0 || all.front().shape().size() != 2)
    return std::nullopt;
  Shape one{1, all.front().shape()[0], all.front().shape()[1]};
  if (has_inputs_first) std::swap(one[1], one[2]);
  const std::size_t outputs = has_inputs_first ? 2 : 1;
  const std::size_t across = matrices.size();
  return unrounded(all.front().dtype(), [=](DType dtype) {
    std::vector<Piece> pieces;
    pieces.reserve(all.size());
    for (std::size_t at = 0; at < all.size(); ++at) {
      Shape start{at / across, 0, 0};
      start[outputs] = at % across * one[outputs];
      const Shape& own = all[at].shape();
      const Tensor values = reinterpret(cast(all[at], dtype), {dtype, {1, own.at(0), own.at(1)}});
      pieces.push_back({start, has_inputs_first ? transpose(values) : values});
    }
    Shape shape{count, one[1], one[2]};
    shape[outputs] *= across;
    return assemble({dtype, shape}, std::move(pieces));
  });
}

void fuse_layer(const std::string& module, const SingleWeights& singles, const FusedLayout& layout,
                Draft& draft) {
  const auto gate_up = fused_from(singles, {"gate_proj", "up_proj"}, layout.has_inputs_first);
  const auto down = fused_from(singles, {"down_proj"}, layout.has_inputs_first);
  if (!gate_up || !down) {
    draft.left_alone.push_back(
        {module,
         "Transformers takes these float experts only fused, and some of them are missing"});
    return;
  }
  for (const auto& [name, weight] : singles) {
    const bool is_gate = name == "0.gate_proj.weight";
    if (is_gate || name == "0.down_proj.weight") {
      Part& part = weight->parts.front();
      part.names = {{is_gate ? layout.gate_up : layout.down}};
      part.tensor = is_gate ? *gate_up : *down;
    } else {
      weight->parts.clear();
    }
  }
  draft.changed.push_back({module, "the experts are fused, as Transformers' float model has them"});
}

}  // namespace

SingleExperts single_experts_of(std::string_view model_type) {
  if (Words("llama4 llama4_text").contains(model_type)) return SingleExperts::when_quantized;
  if (types_for_vllm.contains(model_type)) return SingleExperts::for_vllm;
  return types_fused_on_load.contains(model_type) ? SingleExperts::fused_on_load
                                                  : SingleExperts::unknown;
}

std::string loaded_experts_module(std::string_view name) {
  const std::string_view block = split_module(split_module(name).first).first;
  const bool is_granites = block.ends_with(".block_sparse_moe") &&
                           (name.ends_with(granite_gate_up) || name.ends_with(granite_down));
  return is_granites ? std::string(block) + ".experts" : std::string(quant::experts_module(name));
}

std::vector<Weight> split_experts(const Weight& fused, bool has_inputs_first,
                                  std::string_view model_type) {
  const Part& part = fused.parts.front();
  const std::string& name = part.name();
  const std::string module = loaded_experts_module(name);
  const bool is_mixtral = model_type == "mixtral";
  std::vector<const char*> matrices;
  if (name == module + ".gate_up_proj" || name.ends_with(granite_gate_up))
    matrices = {is_mixtral ? "w1" : "gate_proj", is_mixtral ? "w3" : "up_proj"};
  if (name == module + ".down_proj" || name.ends_with(granite_down))
    matrices = {is_mixtral ? "w2" : "down_proj"};
  const Tensor all = has_inputs_first ? transpose(part.tensor) : part.tensor;
  if (matrices.empty() || all.shape()[1] % matrices.size() != 0) return {};

  const Shape shape{all.shape()[1] / matrices.size(), all.shape()[2]};
  std::vector<Weight> singles;
  for (std::uint64_t expert = 0; expert < all.shape()[0]; ++expert) {
    for (std::size_t at = 0; at < matrices.size(); ++at) {
      const Tensor rows = crop(all, {{expert, at * shape[0], 0}, {1, shape[0], shape[1]}});
      singles.emplace_back().parts.push_back(
          {{{fmt::format("{}.{}.{}.weight", module, expert, matrices[at])}},
           reinterpret(rows, {rows.dtype(), shape}),
           part.origin});
    }
  }
  return singles;
}

Model with_experts_fused_again(const Model& model) {
  if (!model.components.empty() ||
      std::ranges::none_of(model.checkpoint.tensors, is_single_expert, &NamedTensor::name))
    return model;
  const auto config = ModelConfig::in(model.folder.get());
  const std::string_view model_type = config ? config->model_type() : "";
  const SingleExperts singles = single_experts_of(model_type);
  if (singles != SingleExperts::when_quantized && singles != SingleExperts::for_vllm) return model;
  Model result = derive(model, [&](Draft& draft) {
    std::map<std::string, SingleWeights> layers;
    for (Weight& weight : draft.weights) {
      if (!is_single_expert(weight.name())) continue;
      const std::string module(quant::experts_module(weight.name()));
      layers[module].emplace(weight.name().substr(module.size() + 1), &weight);
    }
    for (const auto& layer : layers) {
      const FusedLayout layout = fused_layout_of(model, model_type, layer.first);
      with_tensor(layer.first, [&] { fuse_layer(layer.first, layer.second, layout, draft); });
    }
  });
  result.folder = model.folder;  // the config is for these names
  return result;
}

}  // namespace tensorkeep
