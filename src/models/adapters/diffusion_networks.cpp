#include "models/adapters/diffusion_networks.hpp"

#include <algorithm>
#include <array>
#include <functional>

#include "models/adapters/diffusion_layouts.hpp"
#include "models/derive/components.hpp"

namespace tensorkeep::adapters::diffusion {
namespace {

struct KnownPrefix {
  std::string_view text;
  Duty duty;
};

/// Those of bases, which adapters use too.
constexpr auto stored_prefixes = std::to_array<KnownPrefix>({
    // Diffusers
    {"unet.", Duty::denoiser},
    {"transformer.", Duty::denoiser},
    {"text_encoder.", Duty::text_1},
    {"text_encoder_2.", Duty::text_2},
    {"text_encoder_3.", Duty::text_3},
    // Stable Diffusion 1 and 2. "model." is OpenCLIP's layout, and "transformer." Transformers'.
    {"model.diffusion_model.", Duty::denoiser},
    {"cond_stage_model.transformer.", Duty::text_1},
    {"cond_stage_model.model.", Duty::text_1},
    // SDXL. Its refiner has only the second text encoder, as embedder 0.
    {"conditioner.embedders.0.transformer.", Duty::text_1},
    {"conditioner.embedders.1.model.", Duty::text_2},
    {"conditioner.embedders.0.model.", Duty::text_2},
    // ComfyUI
    {"diffusion_model.", Duty::denoiser},
    {"text_encoders.clip_l.transformer.", Duty::text_1},
    {"text_encoders.clip_h.transformer.", Duty::text_1},
    {"text_encoders.clip_g.transformer.", Duty::text_2},
    {"text_encoders.t5xxl.transformer.", Duty::text_3},
});

/// Those of kohya, OneTrainer and LyCORIS, which an underscore or a dot follows.
constexpr auto trainer_prefixes = std::to_array<KnownPrefix>({
    {"lora_unet", Duty::denoiser},
    {"lora_transformer", Duty::denoiser},
    {"lora_te", Duty::text_1},
    {"lora_te1", Duty::text_1},
    {"lora_te2", Duty::text_2},
    {"lora_te3", Duty::text_3},
    {"lycoris", Duty::unknown},
    {"lora", Duty::unknown},
});

bool has_tensor_below(const Model& base, std::string_view start) {
  return std::ranges::any_of(base.checkpoint.tensors,
                             [&](const NamedTensor& each) { return each.name.starts_with(start); });
}

std::vector<Network> empty_networks_of(const Model& base) {
  std::vector<Network> networks;
  for (const Component& component : base.components) {
    if (component.name.empty()) continue;
    std::string prefix = prefix_of(component);
    const auto known = std::ranges::find(stored_prefixes, prefix, &KnownPrefix::text);
    const Duty duty = known == stored_prefixes.end() ? Duty::unknown : known->duty;
    networks.push_back({std::move(prefix), duty});
  }
  if (base.components.empty()) {
    // Lightning, which wrote Stable Diffusion's ".ckpt" files, keeps the weights under this key.
    const std::string root = has_tensor_below(base, "state_dict.") ? "state_dict." : "";
    for (const KnownPrefix& known : stored_prefixes) {
      std::string prefix = root + std::string(known.text);
      // Language models and OpenCLIP have a "transformer." that is no network of a pipeline.
      const char* mark = known.text == "transformer." ? "transformer_blocks." : "";
      if (has_tensor_below(base, prefix + mark))
        networks.push_back({std::move(prefix), known.duty});
    }
  }
  networks.emplace_back();
  return networks;
}

}  // namespace

std::vector<Network> networks_of(const Model& base) {
  std::vector<Network> networks = empty_networks_of(base);
  for (const NamedTensor& each : base.checkpoint.tensors) {
    Network& network = *std::ranges::find_if(
        networks, [&](const Network& one) { return each.name.starts_with(one.prefix); });
    network.modules.add_stored(each.name, network.prefix.size(), each.tensor.shape());
  }
  for (Network& network : networks) add_other_layouts(network.modules);
  return networks;
}

std::vector<Reading> readings_of(std::string_view module) {
  std::vector<Reading> readings;
  const auto add = [&](std::size_t size, Duty duty) {
    readings.push_back({module.substr(0, size), duty, module.substr(size)});
  };
  for (const KnownPrefix& known : stored_prefixes) {
    if (module.starts_with(known.text)) add(known.text.size(), known.duty);
  }
  for (const KnownPrefix& known : trainer_prefixes) {
    if (!module.starts_with(known.text)) continue;
    const std::string_view rest = module.substr(known.text.size());
    if (rest.starts_with('_') || rest.starts_with('.')) add(known.text.size() + 1, known.duty);
  }
  add(0, Duty::unknown);
  return readings;
}

}  // namespace tensorkeep::adapters::diffusion
