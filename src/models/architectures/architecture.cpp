#include "models/architectures/architecture.hpp"

#include "core/base/fail.hpp"
#include "core/base/text.hpp"

namespace tensorkeep::families {
namespace {

constexpr Words usual_prefixes =
    "model. model.language_model. language_model.model. language_model.";

// Settings for training, for other heads or for Transformers itself, and those that the tokenizer
// and the schemes read.
constexpr Words always_harmless =
    "_name_or_path _attn_implementation_autoset _num_labels architectures model_type "
    "transformers_version transformers.js_config dtype torch_dtype use_cache cache_implementation "
    "initializer_range pretraining_tp unsloth_version unsloth_fixed attention_dropout id2label "
    "label2id gradient_checkpointing task_specific_params output_attentions output_hidden_states "
    "output_router_logits router_aux_loss_coef router_jitter_noise return_dict torchscript "
    "use_bfloat16 chunk_size_feed_forward tf_legacy_loss problem_type finetuning_task "
    "bos_token_id eos_token_id pad_token_id tokenizer_class tie_word_embeddings";

const Family& family_named(const std::string& type, std::string_view unknown) {
  if (const Family* family = find_family(type)) return *family;
  throw Error(ErrorCode::unsupported, fmt::format(fmt::runtime(unknown), quote(type)));
}

/// Where families share a `model_type`, the config's class chooses. The first is the usual one.
const Family& family_of(const Settings& config, std::string_view unknown) {
  const std::string type = config.text("model_type");
  const EditableJson& classes = config.value("architectures");
  for (const Family* family : all_families()) {
    if (family->model_types.contains(type) && classes == EditableJson::array({family->class_name}))
      return *family;
  }
  return family_named(type, unknown);
}

}  // namespace

Architecture::Architecture(const JsonDocument& config, std::string_view unknown)
    : Architecture(editable_copy(config), unknown) {}

Architecture::Architecture(const EditableJson& config, std::string_view unknown)
    : root_(std::make_unique<Settings>(config)),
      text_(root_.get()),
      family_(&family_of(*root_, unknown)) {
  const EditableJson outer_tie = root_->value("tie_word_embeddings");
  if (!family_->wraps.empty()) {
    wrapper_ = family_;
    prepare(*wrapper_, *root_);
    std::string type(wrapper_->wraps);
    // Some older configs have the text model's settings at the top.
    if (root_->has("text_config")) text_ = &root_->inner("text_config");
    if (text_ != root_.get() && text_->has("model_type") &&
        !wrapper_->model_types.contains(text_->text("model_type")))
      type = text_->text("model_type");
    family_ = &family_named(type, unknown);
    if (!family_->wraps.empty()) text_->reject("model_type", "that of a text model");
  }
  // Transformers 4 went by the text model's own setting, whatever it saved at the top. One that is
  // only the default of its class says nothing.
  const bool is_text_tied = text_->flag("tie_word_embeddings") &&
                            merged(*family_, &Family::defaults)["tie_word_embeddings"] != true;
  prepare(*family_, *text_);
  is_tied_ = is_text_tied || root_->flag("tie_word_embeddings") ||
             (outer_tie.is_null() && text_->flag("tie_word_embeddings"));

  layout_ = std::make_unique<Layout>(*text_);
  inherited(*family_, &Family::tensors)(*layout_);
  if (wrapper_ != nullptr) inherited(*wrapper_, &Family::tensors)(*layout_);
  const auto add_prefix = [&](std::string_view prefix) { prefixes_.emplace_back(prefix); };
  for (const Family* each = family_; each != nullptr; each = each->like)
    each->prefixes.each(add_prefix);
  usual_prefixes.each(add_prefix);
}

std::string Architecture::prefix() const { return prefixes_.front(); }

std::string Architecture::short_name(std::string_view stored) const {
  std::size_t longest = 0;
  for (const std::string& prefix : prefixes_) {
    if (stored.starts_with(prefix)) longest = std::max(longest, prefix.size());
  }
  std::string name(stored.substr(longest));
  // The first BERT checkpoints have TensorFlow's names.
  if (name.ends_with("LayerNorm.gamma")) return name.replace(name.size() - 5, 5, "weight");
  if (name.ends_with("LayerNorm.beta")) return name.replace(name.size() - 4, 4, "bias");
  return name;
}

std::vector<std::string> Architecture::unknown_keys() const {
  ignore_harmless(*family_, *text_);
  if (wrapper_ != nullptr) ignore_harmless(*wrapper_, *root_);
  if (text_ != root_.get()) root_->ignore_copies_of(*text_);
  return root_->unread();
}

void ignore_harmless(const Family& family, Settings& settings) {
  settings.ignore(always_harmless);
  for (const Family* each : lineage(family)) settings.ignore(each->harmless);
}

}  // namespace tensorkeep::families
