#include "models/derive/follow_tensors.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/text.hpp"
#include "models/config/config_edits.hpp"
#include "models/config/token_weights.hpp"
#include "models/derive/follow_layers.hpp"

namespace tensorkeep {
namespace {

constexpr Words token_biases =
    "lm_head.bias predictions.bias predictions.decoder.bias lm_head.decoder.bias final_logits_bias";

constexpr const char* tensors_doubt = "it describes the input's tensors, and may no longer fit";
constexpr const char* vocabulary_doubt = "the vocabulary's tensors differ in size";

bool is_token_embedding(const Replacement& weight) {
  return weight.shape.size() == 2 && token_embeddings.has_end_of(weight.name);
}

bool is_token_head(const Replacement& weight) {
  return weight.shape.size() == 2 && token_heads.has_end_of(weight.name);
}

/// The dimension that has an index for each token.
std::optional<std::size_t> token_dimension(const Replacement& weight) {
  if (is_token_embedding(weight) || is_token_head(weight)) return 0;
  if (!weight.shape.empty() && token_biases.has_end_of(weight.name)) return weight.shape.size() - 1;
  return std::nullopt;
}

bool has_other_tokens(const Replacement& weight) {
  const auto dimension = token_dimension(weight);
  if (!dimension || !weight.old_shape || weight.old_shape->size() != weight.shape.size())
    return false;
  Shape resized = *weight.old_shape;
  resized[*dimension] = weight.shape[*dimension];
  return resized == weight.shape && resized != *weight.old_shape;
}

bool has_vocabulary_size(const EditableJson& config) {
  const auto text = config.find("text_config");
  return config.contains("vocab_size") || (text != config.end() && text->is_object());
}

/// Whether the config now has the vocabulary's size.
bool follow_vocabulary(FolderEdit& edit, const std::string& config,
                       const std::vector<Replacement>& weights) {
  const auto resized = std::ranges::find_if(weights, has_other_tokens);
  if (resized == weights.end()) return false;
  const std::size_t dimension = token_dimension(*resized).value_or(0);
  const std::uint64_t size = resized->shape[dimension];
  bool is_followed = false;
  edit.change_json(config, fmt::format("its vocab_size is now {}", size), [&](EditableJson& json) {
    is_followed = has_vocabulary_size(json);
    if (is_followed) set_vocabulary_size(json, size);
  });

  edit.withdraw(config, vocabulary_doubt);
  for (const Replacement& other : weights) {
    const auto own = token_dimension(other);
    if (!own || other.shape[*own] == size) continue;
    edit.leave_alone(
        config, fmt::format("{}: {} is for {} tokens, and {} for {}. Resize both", vocabulary_doubt,
                            quote(resized->name), size, quote(other.name), other.shape[*own]));
  }
  if (resized->old_shape && size < (*resized->old_shape)[dimension]) {
    edit.leave_alone(config, fmt::format("the vocabulary has shrunk to {} tokens. Check that the "
                                         "tokenizer and the config have no id beyond those",
                                         size));
  }
  return is_followed;
}

/// A loader that ties the head to the embedding would pass over the head's own values.
void follow_tie(FolderEdit& edit, const std::string& config,
                const std::vector<Replacement>& weights) {
  const auto embedding = std::ranges::find_if(weights, is_token_embedding);
  const auto head = std::ranges::find_if(weights, is_token_head);
  if (embedding == weights.end() || head == weights.end() || head->values == embedding->values ||
      !(head->is_given || embedding->is_given))
    return;
  constexpr const char* key = "tie_word_embeddings";
  const auto untie = [&](EditableJson& json) {
    const auto text = json.find("text_config");
    const EditableJson* inner = text != json.end() && text->is_object() ? &*text : &json;
    // With no key the family decides, and a head that was not stored shows that it ties.
    const auto ties = [&](const EditableJson& section) {
      return section.contains(key) && section[key] == true;
    };
    const bool is_stated = json.contains(key) || inner->contains(key);
    if (is_stated ? !ties(json) && !ties(*inner) : head->old_shape.has_value()) return;
    if (!may_set_untied(json)) {
      // To T5, the same key also means that the decoder's output is scaled.
      return edit.leave_alone(config, fmt::format("it ties {} to {}, whose values may now differ",
                                                  quote(head->name), quote(embedding->name)));
    }
    set_untied(json);
  };
  edit.change_json(config, "its tie_word_embeddings is now false, as the head has its own values",
                   untie);
}

/// Returns the stacks whose count follows.
std::vector<LayerStack> follow_new_layers(FolderEdit& edit, const std::string& config,
                                          const std::vector<Replacement>& weights) {
  std::vector<Move> moves;
  std::vector<Addition> additions;
  for (const Replacement& weight : weights) {
    if (weight.old_shape)
      moves.push_back({weight.name, weight.original ? std::nullopt : std::optional(weight.name)});
    if (!weight.old_shape || weight.original) additions.push_back({weight.name, weight.original});
  }
  const std::vector<LayerStack> stacks = layer_stacks(moves, additions);
  std::vector<LayerStack> followed;
  for (const LayerStack* stack : follow_layers(edit, config, stacks)) followed.push_back(*stack);
  return followed;
}

bool is_in_new_layer(const Replacement& weight, const std::vector<LayerStack>& stacks) {
  const auto layer = as_layer_name(weight.name);
  return layer && std::ranges::any_of(stacks, [&](const LayerStack& stack) {
           return stack.name == layer->stack && stack.origins.at(layer->number) != layer->number;
         });
}

}  // namespace

void follow_tensors(FolderEdit& edit, const std::string& config,
                    const std::vector<Replacement>& weights) {
  if (std::ranges::none_of(weights, &Replacement::is_given) || !edit.has(config)) return;
  const bool has_vocabulary = follow_vocabulary(edit, config, weights);
  follow_tie(edit, config, weights);
  const std::vector<LayerStack> stacks = follow_new_layers(edit, config, weights);

  const auto is_doubtful = [&](const Replacement& weight) {
    return weight.old_shape != weight.shape && !(has_vocabulary && has_other_tokens(weight)) &&
           !(is_token_head(weight) && !weight.old_shape) && !is_in_new_layer(weight, stacks);
  };
  const auto example = std::ranges::find_if(weights, is_doubtful);
  if (example == weights.end()) return;
  edit.leave_alone(
      config,
      fmt::format("{}: {} are new or have new shapes, such as {}, which {}. Change its settings "
                  "with `with_config`",
                  tensors_doubt, with_commas(std::ranges::count_if(weights, is_doubtful)),
                  quote(example->name),
                  example->old_shape ? "is now " + format_shape(example->shape) : "is new"));
}

void withdraw_doubts_of_tensors(FolderEdit& edit, const std::string& config) {
  edit.withdraw(config, tensors_doubt);
}

}  // namespace tensorkeep
