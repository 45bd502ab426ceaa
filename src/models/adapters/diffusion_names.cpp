#include "models/adapters/diffusion_names.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "models/adapters/diffusion_layouts.hpp"
#include "models/adapters/diffusion_networks.hpp"

namespace tensorkeep::adapters {
namespace diffusion {
namespace {

/// The name, and what it is today if an older library spelled it.
std::vector<std::string> spellings_of(std::string_view name) {
  // PEFT puts this before the names of a component that it wraps.
  constexpr std::string_view wrapper = "base_model.model.";
  if (name.starts_with(wrapper)) name.remove_prefix(wrapper.size());

  constexpr auto old_endings = std::to_array<std::pair<std::string_view, std::string_view>>({
      // Diffusers kept LoRAs in attention processors, and named CLIP's as it named a UNet's.
      {".processor.to_q", ".to_q"},
      {".processor.to_k", ".to_k"},
      {".processor.to_v", ".to_v"},
      {".processor.to_out", ".to_out.0"},
      {".processor.add_k_proj", ".add_k_proj"},
      {".processor.add_v_proj", ".add_v_proj"},
      {".self_attn.to_q", ".self_attn.q_proj"},
      {".self_attn.to_k", ".self_attn.k_proj"},
      {".self_attn.to_v", ".self_attn.v_proj"},
      {".self_attn.to_out", ".self_attn.out_proj"},
      {".to_out", ".to_out.0"},
      // ComfyUI names a weight in full unless it ends in ".weight".
      {"_norm.scale", "_norm"},
      {".in_proj_weight", ".in_proj"},
  });
  std::vector<std::string> spellings{std::string(name)};
  for (const auto& [old, now] : old_endings) {
    if (name.ends_with(old)) {
      spellings.push_back(std::string(name.substr(0, name.size() - old.size())).append(now));
      break;
    }
  }
  return spellings;
}

/// A name with dots means one module. A flattened one means all that flatten to it.
std::vector<const Place*> places_in(const Modules& modules, std::string_view name,
                                    bool follows_a_dot) {
  for (const std::string& spelling : spellings_of(name)) {
    const bool has_dots = spelling.find('.') != std::string::npos;
    const Place* place = modules.find(spelling);
    if (place && (has_dots || follows_a_dot)) return {place};
    if (!has_dots) return modules.find_flattened(spelling);
  }
  return {};
}

/// `name` without the network's own prefix, as it is or flattened.
std::optional<std::string_view> name_within(const Network& network, std::string_view name) {
  const std::string_view start = name.substr(0, network.prefix.size());
  if (start.empty() || (start != network.prefix && start != flattened(network.prefix))) return {};
  return name.substr(start.size());
}

std::string_view noun_for(Duty duty) {
  if (duty == Duty::denoiser) return "UNet or transformer";
  if (duty == Duty::text_2) return "second text encoder";
  return duty == Duty::text_3 ? "T5 text encoder" : "first text encoder";
}

}  // namespace
}  // namespace diffusion

class DiffusionNames::Index {
  using Duty = diffusion::Duty;
  using Network = diffusion::Network;

 public:
  explicit Index(const Model& base) : networks_(diffusion::networks_of(base)) {}

  /// Every place that `module` may mean, each once.
  std::vector<const diffusion::Place*> places_of(std::string_view module) const {
    std::vector<const diffusion::Place*> places;
    const auto search = [&](const Network& network, std::string_view name) {
      const std::size_t start = module.size() - name.size();
      const bool follows_a_dot = start == 0 || module[start - 1] == '.';
      for (const auto* place : diffusion::places_in(network.modules, name, follows_a_dot)) {
        // Two are enough to refuse the name.
        if (places.empty() || (places.size() == 1 && *places.front() != *place)) {
          places.push_back(place);
        }
      }
    };
    for (const diffusion::Reading& reading : diffusion::readings_of(module)) {
      for (const Network* network : networks_for(reading.duty)) {
        search(*network, reading.rest);
        if (reading.duty != Duty::unknown) continue;
        if (const auto name = diffusion::name_within(*network, reading.rest))
          search(*network, *name);
      }
      // T5 is the second encoder for Diffusers' FLUX, and the third for kohya's.
      if (places.empty() && encodes_text(reading.duty)) {
        for (const Network& network : networks_) {
          if (is_t5(network.modules)) search(network, reading.rest);
        }
      }
    }
    return places;
  }

  std::string hint_for(const diffusion::Reading& reading) const {
    if (reading.duty == Duty::unknown) return {};
    if (!may_have(reading.duty)) {
      const bool has_text = std::ranges::any_of(networks_, [](const Network& network) {
        return encodes_text(network.duty) || is_text_encoder(network.modules);
      });
      return fmt::format(
          "The base has no {}. Use the whole model that the adapter was trained on, or first write "
          "the adapter without these tensors: tensorkeep convert ADAPTER NEW_ADAPTER "
          "--exclude '{}*'",
          encodes_text(reading.duty) && !has_text ? "text encoder"
                                                  : diffusion::noun_for(reading.duty),
          reading.prefix);
    }
    if (reading.duty != Duty::denoiser) return {};
    const diffusion::Modules& modules = networks_for(reading.duty).front()->modules;
    if (!is_unet(modules) && !is_flux(modules)) return {};
    return fmt::format(
        "The base's {} has no such module in Diffusers' layout or in the original one, so the "
        "adapter was probably trained for another model",
        is_unet(modules) ? "UNet" : "transformer");
  }

 private:
  /// Never empty. A base that is one component does not say which, so it is tried for any duty.
  std::vector<const Network*> networks_for(Duty duty) const {
    std::vector<const Network*> found;
    for (const Network& network : networks_) {
      if (duty == Duty::unknown || network.duty == duty) found.push_back(&network);
    }
    if (found.empty()) found.push_back(&networks_.back());
    return found;
  }

  /// False only if the base is known to lack such a network.
  bool may_have(Duty duty) const {
    const Network& network = *networks_for(duty).front();
    if (network.duty == duty) return true;
    const bool denoises = is_unet(network.modules) || is_flux(network.modules);
    if (denoises || is_text_encoder(network.modules)) return denoises == (duty == Duty::denoiser);
    return networks_.size() == 1;
  }

  std::vector<Network> networks_;
};

DiffusionNames::DiffusionNames(const Model& base) : index_(std::make_unique<const Index>(base)) {}

DiffusionNames::~DiffusionNames() = default;

std::vector<Landing> DiffusionNames::find(std::string_view module, std::uint64_t outputs) const {
  const auto places = index_->places_of(module);
  if (places.empty()) return {};
  const diffusion::Place& place = *places.front();
  if (places.size() > 1) {
    fail(ErrorCode::invalid_argument,
         "the module {} could be the base's {} or its {}. Rename the adapter's tensors so that "
         "they start with the full name of the module that is meant",
         quote(module), quote(place.front().of->weight), quote(places[1]->front().of->weight));
  }
  // The caller knows only the shapes of whole weights.
  if ((place.size() > 1 || !place.front().is_whole()) && outputs != outputs_in(place)) {
    fail(ErrorCode::invalid_argument,
         "the module {} has {} outputs in the adapter, and {} in the base, where they start in {}. "
         "Use the base that the adapter was trained on",
         quote(module), with_commas(outputs), with_commas(outputs_in(place)),
         quote(place.front().of->weight));
  }
  return landings_of(place);
}

std::string DiffusionNames::hint_for(std::string_view module) const {
  return index_->hint_for(diffusion::readings_of(module).front());
}

}  // namespace tensorkeep::adapters
