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

/// The weights of one layer's experts, by what follows the module in their names.
using SingleWeights = std::map<std::string, Weight*>;

bool is_single_expert(std::string_view name) {
  const std::string_view module = quant::experts_module(name);
  return !module.empty() && name.ends_with("_proj.weight") &&
         parse_count(split_module(split_module(name.substr(module.size() + 1)).first).first);
}

/// With inputs first, and the `matrices` of each expert side by side. Empty if a selection has left
/// out some.
std::optional<Tensor> fused_from(const SingleWeights& singles,
                                 std::initializer_list<const char*> matrices) {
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
  const Shape one{1, all.front().shape()[1], all.front().shape()[0]};
  return unrounded(all.front().dtype(), [all, one, count, across = matrices.size()](DType dtype) {
    std::vector<Piece> pieces;
    pieces.reserve(all.size());
    for (std::size_t at = 0; at < all.size(); ++at) {
      pieces.push_back({{at / across, 0, at % across * one[2]},
                        reinterpret(transpose(cast(all[at], dtype)), {dtype, one})});
    }
    return assemble({dtype, {count, one[1], one[2] * across}}, std::move(pieces));
  });
}

void fuse_layer(const std::string& module, const SingleWeights& singles, Draft& draft) {
  const auto gate_up = fused_from(singles, {"gate_proj", "up_proj"});
  const auto down = fused_from(singles, {"down_proj"});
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
      part.names = {{module + (is_gate ? ".gate_up_proj" : ".down_proj")}};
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
  return types_fused_on_load.contains(model_type) ? SingleExperts::fused_on_load
                                                  : SingleExperts::unknown;
}

std::vector<Weight> split_experts(const Weight& fused, bool has_inputs_first,
                                  std::string_view model_type) {
  const Part& part = fused.parts.front();
  const auto [module, leaf] = split_module(part.name());
  const bool is_mixtral = model_type == "mixtral";
  std::vector<const char*> matrices;
  if (leaf == "gate_up_proj")
    matrices = {is_mixtral ? "w1" : "gate_proj", is_mixtral ? "w3" : "up_proj"};
  if (leaf == "down_proj") matrices = {is_mixtral ? "w2" : "down_proj"};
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
  if (!config || single_experts_of(config->model_type()) != SingleExperts::when_quantized)
    return model;
  Model result = derive(model, [](Draft& draft) {
    std::map<std::string, SingleWeights> layers;
    for (Weight& weight : draft.weights) {
      if (!is_single_expert(weight.name())) continue;
      const std::string module(quant::experts_module(weight.name()));
      layers[module].emplace(weight.name().substr(module.size() + 1), &weight);
    }
    for (const auto& layer : layers)
      with_tensor(layer.first, [&] { fuse_layer(layer.first, layer.second, draft); });
  });
  result.folder = model.folder;  // the config is for these names
  return result;
}

}  // namespace tensorkeep
