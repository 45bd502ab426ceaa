#include "models/adapters/adapter_tensors.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/kernels/cast.hpp"
#include "models/adapters/read_adapter.hpp"
#include "models/config/words.hpp"
#include "tensorkeep/transfer.hpp"
#include "transforms/views/packed_tensor.hpp"

namespace tensorkeep::adapters {
namespace {

using Slot = std::optional<Tensor> AdaptedModule::*;

struct Ending {
  /// The first that fits is taken.
  Words texts;
  Slot slot;
};

constexpr auto endings = std::to_array<Ending>({
    {".lora_A.weight .lora_A .lora_embedding_A .lora_down.weight .lora.down.weight "
     ".lora_linear_layer.down.weight _lora.down.weight",
     &AdaptedModule::down},
    {".lora_B.weight .lora_B .lora_embedding_B .lora_up.weight .lora.up.weight "
     ".lora_linear_layer.up.weight _lora.up.weight",
     &AdaptedModule::up},
    {".lora_magnitude_vector.weight .lora_magnitude_vector .dora_scale", &AdaptedModule::magnitude},
    {".lora_B.bias .lora_up.bias", &AdaptedModule::up_bias},
    {".diff .w_norm", &AdaptedModule::weight_difference},
    {".diff_b .b_norm", &AdaptedModule::bias_difference},
    {".token_adapter.trainable_tokens_delta .trainable_tokens_delta", &AdaptedModule::token_rows},
});

/// By a text in the names of their tensors.
constexpr auto refused_marks = std::to_array<std::pair<Words, const char*>>({
    {".hada_", "a LoHa"},
    {".lokr_", "a LoKr"},
    {".oft_ .boft_", "an OFT"},
    {".ia3_l .on_input", "an IA3"},
    {".lora_E", "an AdaLoRA"},
    {".vera_", "a VeRA"},
    {".lora_mid.", "a LoCon with a Tucker decomposition"},
    {".a1.weight .b1.weight", "a GLoRA"},
    {".reshape_weight", "one that changes the shapes of weights"},
    {"prompt_embeddings", "a trained prompt, which changes no weight"},
});

/// A state dict that was saved without PEFT's help has the adapter's name in its keys.
std::string without_adapter_name(std::string name) {
  constexpr Words holders =
      "lora_A lora_B lora_embedding_A lora_embedding_B lora_magnitude_vector modules_to_save "
      "trainable_tokens_delta";
  constexpr std::string_view usual = ".default";
  const std::size_t at = name.rfind(usual);
  if (at == std::string::npos || !holders.has_end_of(std::string_view(name).substr(0, at)))
    return name;
  const std::size_t end = at + usual.size();
  return end == name.size() || name[end] == '.' ? name.erase(at, usual.size()) : name;
}

/// The module's name, and which of its tensors this is.
std::optional<std::pair<std::string, Slot>> part_named(const std::string& stored) {
  const std::string name = without_adapter_name(stored);
  std::optional<std::pair<std::string, Slot>> found;
  for (const Ending& ending : endings) {
    ending.texts.each([&](std::string_view text) {
      if (!found && name.ends_with(text))
        found.emplace(name.substr(0, name.size() - text.size()), ending.slot);
    });
  }
  // XLabs numbers its modules, as in "qkv_lora1.down.weight".
  const auto [module, half] = split_module(split_module(name).first);
  if (!found && name.ends_with(".weight") && (half == "down" || half == "up") &&
      split_module(module).second.find("_lora") != std::string_view::npos)
    found.emplace(module, half == "up" ? &AdaptedModule::up : &AdaptedModule::down);
  return found;
}

const char* refused_kind_of(std::string_view name) {
  for (const auto& [marks, kind] : refused_marks) {
    if (marks.has_part_of(name)) return kind;
  }
  return Words("lora_a lora_b").has_end_of(name) ? "an adapter of MLX or llama.cpp" : nullptr;
}

void check_floats(const Tensor& tensor) {
  if (is_castable(tensor.dtype())) return;
  fail(ErrorCode::unsupported, "this tensor of the adapter is {}, and only floats can be merged",
       dtype_name(tensor.dtype()));
}

void check_complete(const AdaptedModule& module) {
  const bool needs_factors =
      module.down || module.up || module.alpha || module.magnitude || module.up_bias;
  if (!needs_factors || (module.down && module.up)) return;
  throw make_error(ErrorCode::corrupt,
                   "the adapter lacks this module's {} matrix. Download or save it again",
                   module.down ? "up (lora_B)" : "down (lora_A)")
      .in_tensor(module.source);
}

class TensorSorter {
 public:
  void add(const NamedTensor& entry) {
    const auto& [name, tensor] = entry;
    if (const char* kind = refused_kind_of(name)) refuse_kind(kind);
    if (const auto part = part_named(name)) {
      check_floats(tensor);
      AdaptedModule& module = module_named(part->first, name);
      module.is_embedding |= name.find(".lora_embedding_") != std::string::npos;
      module.has_lycoris_magnitude |= name.ends_with(".dora_scale");
      if (std::exchange(module.*part->second, tensor))
        fail(ErrorCode::corrupt, "the adapter has this tensor twice, under two endings");
    } else if (name.ends_with(".alpha") && tensor.type().elements() == 1) {
      alphas_.tensors.add(name, as_floats(reinterpret(tensor, {tensor.dtype(), {1}})));
    } else {
      sorted_.whole.push_back({without_adapter_name(name), tensor});
    }
  }

  AdapterTensors finish() {
    // In one job, as there may be a thousand, on a network.
    const std::vector<Buffer> values = load(alphas_);
    for (std::size_t at = 0; at < values.size(); ++at) {
      const auto& [name, tensor] = alphas_.tensors[at];
      const float alpha = memory_tensor(tensor.type(), Bytes::of(values[at])).values<float>()[0];
      if (!std::isfinite(alpha))
        throw make_error(ErrorCode::corrupt, "this alpha is {}", alpha).in_tensor(name);
      std::string module(split_module(name).first);
      // Diffusers' attention processors have it beside `to_q_lora.down.weight`.
      if (!positions_.contains(module) && module.ends_with("_lora"))
        module.resize(module.size() - 5);
      module_named(module, name).alpha = alpha;
    }
    for (const AdaptedModule& module : sorted_.modules) check_complete(module);
    return std::move(sorted_);
  }

 private:
  AdaptedModule& module_named(const std::string& name, const std::string& source) {
    const auto [found, is_new] = positions_.emplace(name, sorted_.modules.size());
    if (is_new) sorted_.modules.push_back({name, source});
    return sorted_.modules[found->second];
  }

  AdapterTensors sorted_;
  std::map<std::string, std::size_t> positions_;
  Checkpoint alphas_;
};

}  // namespace

AdapterTensors sort_tensors(const Checkpoint& adapter) {
  TensorSorter sorter;
  for (const NamedTensor& entry : adapter.tensors)
    with_tensor(entry.name, [&] { sorter.add(entry); });
  return sorter.finish();
}

std::string unwrapped(std::string_view name) {
  std::string inner(name.substr(name.starts_with(peft_prefix) ? peft_prefix.size() : 0));
  Words(".base_layer .original_module .modules_to_save .token_adapter")
      .each([&](std::string_view wrapper) {
        for (std::size_t at = 0; (at = inner.find(wrapper, at)) != std::string::npos;) {
          const std::size_t end = at + wrapper.size();
          if (end == inner.size() || inner[end] == '.')
            inner.erase(at, wrapper.size());
          else
            at = end;
        }
      });
  return inner;
}

void refuse_kind(std::string_view kind) {
  fail(
      ErrorCode::unsupported,
      "the adapter is {}. Only LoRA, rsLoRA, DoRA and trained tokens can be merged; merge this one "
      "with the library that trained it",
      kind);
}

bool is_adapter(const Model& model) {
  const TensorMap& tensors = model.checkpoint.tensors;
  const auto is_part = [](const NamedTensor& entry) {
    return part_named(entry.name) || refused_kind_of(entry.name) != nullptr;
  };
  const auto is_whole = [&](const NamedTensor& entry) {
    return !is_part(entry) && !entry.name.ends_with(".alpha");
  };
  const auto is_wrapped = [](const NamedTensor& entry) {
    return entry.name.starts_with(peft_prefix);
  };
  // A whole model may have a few such names, as for the LoRAs that Phi-4 keeps unmerged.
  return !tensors.empty() &&
         (std::ranges::all_of(tensors, is_wrapped) ||
          std::ranges::count_if(tensors, is_part) >= std::ranges::count_if(tensors, is_whole));
}

}  // namespace tensorkeep::adapters
