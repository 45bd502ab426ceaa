#include "models/adapters/follow_adapter.hpp"

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "models/adapters/adapter_files.hpp"
#include "models/adapters/lora_settings.hpp"
#include "models/config/config_edits.hpp"
#include "models/config/model_config.hpp"
#include "models/config/model_files.hpp"
#include "models/derive/history.hpp"

namespace tensorkeep::adapters {
namespace {

void change_config(Model& model, std::string reason, std::function<void(EditableJson&)> change) {
  model.folder = edited(model.folder,
                        [reason = std::move(reason), change = std::move(change)](FolderEdit& edit) {
                          edit.change_json(config_name, reason, change);
                        });
}

void follow_vocabulary(const BaseWeights& base, const Model& adapter, Model& merged) {
  const auto rows_of = [&](const std::string& name) -> std::optional<std::uint64_t> {
    const Tensor* tensor = merged.checkpoint.tensors.find(name);
    return tensor != nullptr ? std::optional(tensor->shape().at(0)) : std::nullopt;
  };
  const auto is_resized = [&](const std::string& name) {
    return rows_of(name) && rows_of(name) != base.find(name)->shape()[0];
  };
  if (!is_resized(base.embedding()) && !is_resized(base.head())) return;
  const std::uint64_t size =
      *rows_of(is_resized(base.embedding()) ? base.embedding() : base.head());
  const std::string bias = std::string(split_module(base.head()).first) + ".bias";
  for (const std::string& name : {base.embedding(), base.head(), bias}) {
    if (rows_of(name).value_or(size) == size) continue;
    fail(ErrorCode::invalid_argument,
         "the adapter has a vocabulary of {} tokens, and lacks the new rows of {}, which has {}. "
         "Save it with both the embedding and the head in `modules_to_save`",
         with_commas(size), quote(name), with_commas(*rows_of(name)));
  }
  change_config(merged, fmt::format("its vocabulary now has {} tokens", with_commas(size)),
                [size](EditableJson& config) { set_vocabulary_size(config, size); });
  if (has_tokenizer(adapter)) return;
  change_history(merged).left_alone.push_back(
      {"tokenizer", fmt::format("the adapter makes the vocabulary {} tokens, and has no tokenizer "
                                "beside it, so the base's is kept",
                                with_commas(size))});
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

void follow_classifier(const BaseWeights& base, const Model& adapter, Model& merged) {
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
  std::vector<Note> reported_already;
  const auto settings = settings_of(adapter, reported_already);
  const std::string task = settings.empty() ? "" : settings.begin()->second.task;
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
  follow_vocabulary(base, adapter, merged);
  follow_classifier(base, adapter, merged);
  if (is_untied) change_config(merged, "the head is no longer tied to the embedding", set_untied);
}

}  // namespace tensorkeep::adapters
