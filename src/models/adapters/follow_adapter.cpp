#include "models/adapters/follow_adapter.hpp"

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "models/adapters/adapter_files.hpp"
#include "models/adapters/lora_settings.hpp"
#include "models/config/config_edits.hpp"
#include "models/config/model_config.hpp"
#include "models/config/model_files.hpp"
#include "models/derive/derive.hpp"

namespace tensorkeep::adapters {
namespace {

void change_config(Model& model, std::string reason, std::function<void(EditableJson&)> change) {
  model.folder = edited(model.folder,
                        [reason = std::move(reason), change = std::move(change)](FolderEdit& edit) {
                          edit.change_json(config_name, reason, change);
                        });
}

/// A model that was trained without its language head never grew that.
void leave_out_heads(const std::set<std::string>& names, Model& merged) {
  const auto folder = merged.folder;
  merged = derive(merged, [&](Draft& draft) {
    for (Weight& weight : draft.weights) {
      if (!names.contains(weight.name())) continue;
      draft.left_alone.push_back({weight.name(),
                                  "this is left out, as the adapter's task has no language head "
                                  "and it lacks the new tokens"});
      weight.parts.clear();
    }
  });
  merged.folder = folder;
}

void follow_vocabulary(const BaseWeights& base, const Model& adapter, std::string_view task,
                       Model& merged) {
  std::map<std::string, std::uint64_t> rows;
  std::optional<std::uint64_t> size;
  for (const std::string& name : base.token_weights()) {
    const Tensor* tensor = merged.checkpoint.tensors.find(name);
    if (tensor == nullptr) continue;
    rows[name] = tensor->shape().at(0);
    if (rows[name] != base.find(name)->shape()[0]) size = rows[name];
  }
  if (!size) return;
  std::set<std::string> stale;
  for (const auto& [name, count] : rows) {
    if (count == *size) continue;
    stale.insert(name);
    if (name != base.embedding() &&
        Words("SEQ_CLS TOKEN_CLS QUESTION_ANS FEATURE_EXTRACTION").contains(task))
      continue;
    fail(ErrorCode::invalid_argument,
         "the adapter has a vocabulary of {} tokens, and lacks the new rows of {}, which has {}. "
         "Save it with both the embedding and the head in `modules_to_save`",
         with_commas(*size), quote(name), with_commas(count));
  }
  if (!stale.empty()) leave_out_heads(stale, merged);
  change_config(merged, fmt::format("its vocabulary now has {} tokens", with_commas(*size)),
                [count = *size](EditableJson& config) { set_vocabulary_size(config, count); });
  if (has_tokenizer(adapter)) return;
  change_history(merged).left_alone.push_back(
      {"tokenizer", fmt::format("the adapter makes the vocabulary {} tokens, and has no tokenizer "
                                "beside it, so the base's is kept",
                                with_commas(*size))});
}

/// One more than the highest id that a tokenizer adds; 0 if it adds none or cannot be read.
std::uint64_t end_of_added_tokens(const Folder* folder) {
  std::uint64_t end = 0;
  try {
    const auto tokenizer = ModelConfig::in(folder, "tokenizer.json");
    const auto added =
        tokenizer ? ModelConfig::find(tokenizer->root(), "added_tokens") : std::nullopt;
    if (!added) return 0;
    for (const Json token : tokenizer->array(*added, "added_tokens"))
      end = std::max(end, tokenizer->count_or(token, "id", 0) + 1);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::corrupt && error.code() != ErrorCode::limit_exceeded) throw;
  }
  return end;
}

/// PEFT does not always notice that an embedding was resized, and then does not save it.
void check_tokenizer_fits(const BaseWeights& base, const Model& adapter, Model& merged) {
  const Tensor* embedding = merged.checkpoint.tensors.find(base.embedding());
  if (embedding == nullptr || !has_tokenizer(adapter)) return;
  merged.folder = edited(merged.folder, [rows = embedding->shape().at(0), own = adapter.folder,
                                         old = history_of(merged).input.files](FolderEdit& edit) {
    const std::uint64_t end = end_of_added_tokens(own.get());
    if (end <= rows || end <= end_of_added_tokens(old.get())) return;
    edit.leave_alone("tokenizer.json",
                     fmt::format("the adapter's tokenizer has {} tokens, and the embedding has "
                                 "only {} rows. Save the adapter with `save_embedding_layers=True`",
                                 with_commas(end), with_commas(rows)));
  });
}

/// Such as "LlamaForSequenceClassification" for "LlamaForCausalLM".
std::string class_for_task(const std::string& old, std::string_view ending) {
  std::size_t end = old.rfind("For");
  if (end == std::string::npos) end = old.rfind("LMHeadModel");
  if (end == std::string::npos) end = old.rfind("Model");
  return end == std::string::npos ? old : old.substr(0, end).append(ending);
}

void set_labels(EditableJson& config, std::uint64_t count) {
  if ((config.contains("id2label") ? config["id2label"].size() : 2) == count) return;
  EditableJson labels = EditableJson::object();
  EditableJson numbers = EditableJson::object();
  for (std::uint64_t label = 0; label < count; ++label) {
    append_member(labels, std::to_string(label), fmt::format("LABEL_{}", label));
    append_member(numbers, fmt::format("LABEL_{}", label), label);
  }
  config["id2label"] = std::move(labels);
  config["label2id"] = std::move(numbers);
  config.erase("num_labels");
  config.erase("_num_labels");
}

void follow_classifier(const BaseWeights& base, std::string_view task, Model& merged) {
  constexpr Words last_layers =
      "classifier classifier.out_proj classification_head.out_proj score qa_outputs";
  std::optional<std::uint64_t> labels;
  for (const auto& [name, tensor] : merged.checkpoint.tensors) {
    const auto [module, ending] = split_module(name);
    const Tensor* old = base.find(name);
    if (ending == "weight" && last_layers.contains(module) && tensor.shape().size() == 2 &&
        tensor.bytes() > 0 && (old == nullptr || old->shape() != tensor.shape()))
      labels = tensor.shape()[0];
  }
  if (!labels) return;
  const std::string_view ending = task == "SEQ_CLS"        ? "ForSequenceClassification"
                                  : task == "TOKEN_CLS"    ? "ForTokenClassification"
                                  : task == "QUESTION_ANS" ? "ForQuestionAnswering"
                                                           : "";
  change_config(merged,
                fmt::format("it describes the adapter's head, which has {} labels", *labels),
                [ending, count = *labels](EditableJson& config) {
                  set_labels(config, count);
                  const auto classes = config.find("architectures");
                  if (ending.empty() || classes == config.end()) return;
                  for (EditableJson& name : *classes) {
                    if (name.is_string()) name = class_for_task(name.get<std::string>(), ending);
                  }
                });
}

}  // namespace

void follow_adapter(const BaseWeights& base, const Model& adapter, bool is_untied, Model& merged) {
  std::vector<Note> reported_already;
  const auto settings = settings_of(adapter, reported_already);
  const std::string task = settings.empty() ? "" : settings.begin()->second.task;
  follow_vocabulary(base, adapter, task, merged);
  follow_classifier(base, task, merged);
  check_tokenizer_fits(base, adapter, merged);
  if (is_untied) change_config(merged, "the head is no longer tied to the embedding", set_untied);
}

}  // namespace tensorkeep::adapters
