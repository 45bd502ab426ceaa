#include "models/gguf/translate_adapter.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "models/gguf/linked_updates.hpp"
#include "models/gguf/lora_file.hpp"

namespace tensorkeep::adapters {
namespace {

/// The weights for which llama.cpp's graphs look for a LoRA. It loads one for any other weight
/// too, and then ignores it without a word.
constexpr Words weights_with_lora =
    "token_embd output attn_q attn_k attn_v attn_qkv attn_gate attn_output attn_o cross_attn_q "
    "cross_attn_k cross_attn_v cross_attn_o ffn_gate ffn_up ffn_down ffn_gate_inp ffn_gate_exps "
    "ffn_up_exps ffn_gate_up_exps ffn_down_exps ffn_gate_inp_shexp ffn_gate_shexp ffn_up_shexp "
    "ffn_down_shexp ssm_in ssm_ba ssm_beta ssm_alpha ssm_out inp_gate proj";

struct WithoutLora {
  Words architectures;
  Words weights;
};

constexpr auto weights_without_lora = std::to_array<WithoutLora>({
    // Its graph multiplies by these directly.
    {"deepseek2", "attn_q output"},
    // It sets the precision of these products, and aborts where a LoRA has made them sums.
    {"glm4 glm4moe", "attn_output ffn_down ffn_down_shexp"},
});

bool takes_lora(std::string_view architecture, const Link& link) {
  const auto lacks_lora = [&](std::string_view weight) {
    return !weights_with_lora.contains(weight) ||
           std::ranges::any_of(weights_without_lora, [&](const WithoutLora& each) {
             return each.architectures.contains(architecture) && each.weights.contains(weight);
           });
  };
  return !Words(link.module->role.gguf_names).any(lacks_lora) && keeps_factors(link);
}

[[noreturn]] void refuse_for_lora(const Update& update, const std::string& cause) {
  throw make_error(ErrorCode::unsupported,
                   "{}. To merge the adapter instead, convert its base with --adapter", cause)
      .in_tensor(update.source);
}

void check_is_plain(const Update& update) {
  const auto* factors = std::get_if<LowRank>(&update.change);
  if (factors != nullptr && !factors->magnitude) return;
  const char* what = "a trained copy of a whole weight, as modules_to_save makes";
  const auto* whole = std::get_if<Replacement>(&update.change);
  if (factors != nullptr) {
    what = "a DoRA's magnitudes";
  } else if (std::holds_alternative<TokenRows>(update.change)) {
    what = "trained tokens";
  } else if (update.weight.ends_with("bias")) {
    what = "a trained bias";
  } else if (whole == nullptr) {
    what = "a difference to a whole weight";
  } else if (whole->is_shared) {
    what = "a whole weight. If training did not change it, leave it out with --exclude";
  }
  refuse_for_lora(update,
                  fmt::format("a GGUF adapter holds only low-rank factors, and not {}", what));
}

void check_is_applied(const LinkedBase& base, const Link& link, const Update& update) {
  if (!takes_lora(base.gguf_name(), link)) {
    refuse_for_lora(update, fmt::format("llama.cpp's {} cannot apply a LoRA to {}",
                                        base.gguf_name(), quote(link.gguf_names().front())));
  }
  if (base.shares_embedding() &&
      (link.is(families::roles::embedding) || link.is(families::roles::head))) {
    refuse_for_lora(update,
                    "the base's head is tied to its embedding, and llama.cpp can then apply a LoRA "
                    "to neither");
  }
}

/// Beside a LoRA on the embedding or the head, PEFT saves that weight itself, in case tokens were
/// added. Its shape says whether they were.
bool is_copy_of_base(const LinkedBase& base, const Update& update) {
  const auto* replacement = std::get_if<Replacement>(&update.change);
  if (replacement == nullptr || !update.source.ends_with(".base_layer.weight")) return false;
  const Shape shape = base.weight_of(update).link.shape();
  if (replacement->values.shape() == shape) return true;
  refuse_for_lora(update,
                  fmt::format("this weight is {} and the base's is {}, and a GGUF adapter "
                              "cannot change the vocabulary",
                              format_shape(replacement->values.shape()), format_shape(shape)));
}

}  // namespace

GgufModel translate_adapter(const LinkedBase& base, double scale, Draft& draft) {
  std::ranges::copy(base.adapter().left_alone, std::back_inserter(draft.left_alone));
  std::vector<Update> updates;
  std::map<std::string, std::uint64_t> experts;
  std::set<std::string> copies;
  for (Update update : base.adapter().updates) {
    if (is_copy_of_base(base, update)) {
      copies.insert(update.source);
      continue;
    }
    check_is_plain(update);
    const auto& [link, expert] = base.weight_of(update);
    check_is_applied(base, link, update);
    std::get<LowRank>(update.change).scale *= scale;
    const Shape& shape = link.module->shape;
    for (Update& part : updates_in_gguf(link, expert, update)) {
      experts.emplace(part.weight, shape.size() == 3 ? shape[0] : link.module->experts);
      updates.push_back(std::move(part));
    }
  }
  if (updates.empty()) fail(ErrorCode::invalid_argument, "the adapter has no low-rank factors");
  for (const std::string& name : copies) {
    draft.left_alone.push_back(
        {name,
         "this is PEFT's copy of a weight of the base, and is not written. If training changed "
         "it, merge the adapter with --adapter instead"});
  }
  return pack_lora(
      updates, base.gguf_name(), [&](const std::string& name) { return experts.at(name); },
      draft.changed);
}

}  // namespace tensorkeep::adapters
