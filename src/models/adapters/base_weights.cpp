#include "models/adapters/base_weights.hpp"

#include <algorithm>
#include <array>

#include "core/base/fail.hpp"
#include "core/base/nearest.hpp"
#include "core/base/text.hpp"
#include "models/architectures/architecture.hpp"
#include "models/architectures/linear_layers.hpp"
#include "models/config/token_weights.hpp"
#include "models/weights/weight.hpp"

namespace tensorkeep::adapters {
namespace {

/// What may precede a name, depending on the class that loaded the model and how it was trained.
constexpr Words wrappers =
    "model base_model language_model transformer text_model module state_dict bert roberta "
    "distilbert deberta electra mpnet gpt_neox vit";
/// What torch puts around a module, at any depth.
constexpr Words inner_wrappers = "_orig_mod _fsdp_wrapped_module _checkpoint_wrapped_module";

using Rewrite = std::pair<std::string_view, std::string_view>;

/// From the names in files to those in Transformers 5, which adapters of either time may have.
constexpr auto usual_rewrites = std::to_array<Rewrite>({
    {".block_sparse_moe.", ".mlp."},
    {".mlp.input_linear.weight", ".mlp.experts.gate_up_proj"},
    {".mlp.output_linear.weight", ".mlp.experts.down_proj"},
    {".router.layer.", ".router."},
    {"vision_tower.vision_model.", "vision_tower."},
    {"LayerNorm.gamma", "LayerNorm.weight"},
    {"LayerNorm.beta", "LayerNorm.bias"},
});
constexpr auto expert_rewrites = std::to_array<Rewrite>(
    {{".w1.", ".gate_proj."}, {".w3.", ".up_proj."}, {".w2.", ".down_proj."}});
constexpr auto vit_rewrites = std::to_array<Rewrite>({
    {"encoder.layer.", "layers."},
    {".attention.query.", ".q_proj."},
    {".attention.key.", ".k_proj."},
    {".attention.value.", ".v_proj."},
    {".attention.output.dense.", ".attention.o_proj."},
    {".intermediate.dense.", ".mlp.fc1."},
    {".output.dense.", ".mlp.fc2."},
});

/// Without their wrappers.
constexpr Words head_modules =
    "lm_head embed_out proj_out output_projection head output decoder lm_head.decoder "
    "cls.predictions.decoder predictions.decoder vocab_projector generator_lm_head lm_loss "
    "pred_layer.proj";
/// Those that have another name than "lm_head", by `model_type`.
constexpr auto other_heads = std::to_array<std::pair<Words, const char*>>({
    {"whisper", "proj_out"},
    {"biogpt trocr", "output_projection"},
    {"gpt_neox gpt_neox_japanese", "embed_out"},
    {"rwkv", "head"},
    {"git", "output"},
});
constexpr Words types_with_lm_head =
    "bloom cohere cohere2 falcon falcon_mamba gpt_bigcode gpt_neo gptj mamba mamba2 mpt openai-gpt "
    "opt phi starcoder2 xglm";
constexpr Words generating_classes = "ForCausalLM LMHeadModel ForConditionalGeneration";

void rewrite(std::string& name, std::span<const Rewrite> rewrites) {
  for (const auto& [from, to] : rewrites) {
    if (const std::size_t at = name.find(from); at != std::string::npos)
      name.replace(at, from.size(), to);
  }
}

/// Whether the config ties the head. Transformers 4 did not save the setting where it was true.
bool ties_head(const ModelConfig& config, bool has_head) {
  try {
    return families::Architecture(config, "{}").is_tied();
  } catch (const Error& error) {
    if (error.code() == ErrorCode::cancelled) throw;
    return config.flag_or(config.root(), "tie_word_embeddings", !has_head);
  }
}

/// What else uses the embedding, if the config ties it.
enum class Sharer : std::uint8_t {
  nothing,
  /// A matrix that the config alone unties.
  plain_head,
  /// A decoder's embedding, or a masked language model's head, which stay tied.
  others,
};

Sharer sharer_in(const ModelConfig& config) {
  if (config.model_type() == "whisper") return Sharer::plain_head;
  if (config.flag_or(config.root(), "is_encoder_decoder", false)) return Sharer::others;
  const auto given = ModelConfig::find(config.root(), "architectures");
  if (!given) return Sharer::plain_head;
  const std::string classes = simdjson::minify(*given);
  if (Words("ForMaskedLM ForPreTraining").has_part_of(classes)) return Sharer::others;
  return generating_classes.has_part_of(classes) ? Sharer::plain_head : Sharer::nothing;
}

}  // namespace

BaseWeights::BaseWeights(const Model& base) {
  for (const Weight& weight : weights_of(base.checkpoint)) {
    const Part& part = weight.parts.front();
    for (const Name& name : part.names) {
      weights_.emplace(name.text, part.tensor);
      if (name.text != part.name()) tie(name.text, part.name());
    }
    // A linear layer that makes Q, K and V would have more rows than columns.
    const Shape& shape = part.tensor.shape();
    has_conv1d_ |=
        part.name().ends_with("c_attn.weight") && shape.size() == 2 && shape[0] < shape[1];
  }
  if (base.components.empty() && base.format != "gguf") {
    const auto config = ModelConfig::in(base.folder.get());
    if (config) model_type_ = config->model_type();
    find_embedding(config.get());
    const bool has_bias = !embedding_.empty() && find_head();
    if (config && !embedding_.empty()) tie_head(*config, has_bias);
  }
  for (const auto& [name, tensor] : weights_) by_plain_name_.emplace(plain_name(name), name);
}

void BaseWeights::tie(const std::string& name, const std::string& to) {
  const std::string first = ties_.emplace(to, to).first->second;
  const std::string old = std::exchange(ties_[name], first);
  if (old.empty()) return;
  for (auto& [other, its_first] : ties_) {
    if (its_first == old) its_first = first;
  }
}

void BaseWeights::find_embedding(const ModelConfig* config) {
  const auto size =
      config != nullptr ? ModelConfig::find(config->root(), "vocab_size") : std::nullopt;
  std::vector<std::string> named;
  std::vector<std::string> sized;
  for (const auto& [name, tensor] : weights_) {
    const auto [module, ending] = split_module(name);
    if (ending != "weight" || tensor.shape().size() != 2) continue;
    if (token_embeddings.has_end_of(name)) named.push_back(name);
    if (Words("shared").has_end_of(module)) embedding_ = name;
    if (size && size->is_uint64() && size->get_uint64().value_unsafe() == tensor.shape()[0] &&
        !head_modules.contains(plain_name(module)))
      sized.push_back(name);
  }
  // An encoder and a decoder both use the one that is called "shared".
  has_fixed_ties_ = !embedding_.empty();
  const std::vector<std::string>& found = named.empty() ? sized : named;
  if (embedding_.empty() && found.size() != 1) return;
  if (embedding_.empty()) embedding_ = found.front();
  for (const std::string& name : found) {
    if (weights_.at(name).shape() != weights_.at(embedding_).shape()) continue;
    token_weights_.insert(name);
    if (name != embedding_) tie(name, embedding_);
  }
}

bool BaseWeights::find_head() {
  const std::uint64_t tokens = weights_.at(embedding_).shape()[0];
  std::vector<std::string> biases;
  for (const auto& [name, tensor] : weights_) {
    if (tensor.shape().empty() || tensor.shape()[0] != tokens) continue;
    const auto [whole_module, ending] = split_module(name);
    const std::string module = plain_name(whole_module);
    if (ending == "weight" && tensor.shape().size() == 2 && head_modules.contains(module))
      head_ = name;
    if (ending == "bias" &&
        (head_modules.contains(module) || head_modules.contains(module + ".decoder")))
      biases.push_back(name);
  }
  if (!head_.empty()) token_weights_.insert(head_);
  for (const std::string& bias : biases) {
    token_weights_.insert(bias);
    if (bias != biases.front()) tie(bias, biases.front());
  }
  return !biases.empty();
}

void BaseWeights::tie_head(const ModelConfig& config, bool has_bias) {
  const Sharer sharer = sharer_in(config);
  is_tied_ = sharer != Sharer::nothing && ties_head(config, !head_.empty());
  if (!is_tied_) return;
  // The same setting ties such a head's bias.
  has_fixed_ties_ |= sharer == Sharer::others || has_bias;
  if (head_.empty() && !has_fixed_ties_) {
    const auto other = std::ranges::find_if(
        other_heads, [&](const auto& row) { return row.first.contains(model_type_); });
    const bool is_wrapped = embedding_.starts_with("language_model.model.");
    head_ = fmt::format("{}{}.weight", is_wrapped ? "language_model." : "",
                        other != other_heads.end() ? other->second : "lm_head");
    is_head_name_guessed_ = other == other_heads.end() &&
                            !types_with_lm_head.contains(model_type_) &&
                            families::find_family(model_type_) == nullptr;
    weights_.emplace(head_, weights_.at(embedding_));
    token_weights_.insert(head_);
  }
  if (!head_.empty() && weights_.at(head_).shape() == weights_.at(embedding_).shape())
    tie(head_, embedding_);
  if (has_fixed_ties_) head_.clear();
}

std::optional<std::string> BaseWeights::twin_of(std::string_view name) const {
  if (!has_fixed_ties_ || resolve(name)) return std::nullopt;
  const auto [module, ending] = split_module(name);
  const std::string plain = plain_name(module);
  const bool is_head =
      is_tied_ && (head_modules.contains(plain) || head_modules.contains(plain + ".decoder"));
  if (token_embeddings.has_end_of(name) || (is_head && ending == "weight")) return embedding_;
  const auto is_bias = [](const std::string& each) { return each.ends_with(".bias"); };
  const auto bias = std::ranges::find_if(token_weights_, is_bias);
  return is_head && ending == "bias" && bias != token_weights_.end() ? std::optional(*bias)
                                                                     : std::nullopt;
}

std::string BaseWeights::plain_name(std::string_view name) const {
  std::string plain;
  for (std::string_view rest = name; !rest.empty();) {
    const std::string_view part = rest.substr(0, rest.find('.'));
    rest.remove_prefix(std::min(rest.size(), part.size() + 1));
    const bool is_outer = plain.empty() && (wrappers.contains(part) || part == model_type_);
    if (!is_outer && !inner_wrappers.contains(part))
      plain.append(plain.empty() ? "" : ".").append(part);
  }
  rewrite(plain, usual_rewrites);
  if (plain.find(".experts.") != std::string::npos) rewrite(plain, expert_rewrites);
  if (Words("vit deit beit dinov2").contains(model_type_)) rewrite(plain, vit_rewrites);
  if (model_type_ == "gpt_neox" && plain == "embed_out.weight") return "lm_head.weight";
  return plain;
}

const Tensor* BaseWeights::find(std::string_view name) const {
  const auto found = weights_.find(name);
  return found != weights_.end() ? &found->second : nullptr;
}

std::optional<std::string> BaseWeights::resolve(std::string_view name) const {
  if (weights_.contains(name)) return std::string(name);
  const auto [first, end] = by_plain_name_.equal_range(plain_name(name));
  if (first == end) return std::nullopt;
  if (std::next(first) == end) return first->second;
  fail(ErrorCode::invalid_argument,
       "this tensor fits both {} and {} in the base. Rename it to one of them, or convert the "
       "base without the other first",
       quote(first->second), quote(std::next(first)->second));
}

std::string BaseWeights::nearest_to(std::string_view name) const {
  std::vector<std::string_view> names;
  names.reserve(weights_.size());
  for (const auto& [each, tensor] : weights_) names.push_back(each);
  return nearest_names(name, names);
}

std::vector<std::string> BaseWeights::tied_with(const std::string& name) const {
  const auto own = ties_.find(name);
  if (own == ties_.end()) return {name};
  std::vector<std::string> names;
  for (const auto& [other, first] : ties_) {
    if (first == own->second) names.push_back(other);
  }
  return names;
}

bool BaseWeights::is_conv1d(std::string_view name) const {
  return has_inputs_first(has_conv1d_ ? "gpt2" : model_type_, name);
}

bool is_task_head(std::string_view name) {
  return Words("classifier pre_classifier classification_head score qa_outputs pooler")
      .any([&](std::string_view head) {
        return name.starts_with(fmt::format("{}.", head)) ||
               name.find(fmt::format(".{}.", head)) != std::string_view::npos;
      });
}

}  // namespace tensorkeep::adapters
