#include <fmt/format.h>

#include <map>

#include "core/base/fail.hpp"
#include "models/architectures/decoder.hpp"
#include "models/architectures/families/families.hpp"

namespace tensorkeep::families {
namespace {

constexpr Role bert_token_types{.gguf_names = "token_types", .is_input = true};
constexpr Role bert_attention_norm{"attn_output_norm"};
constexpr Role bert_layer_norm{"layer_output_norm"};
/// A dense layer on the first token, which tanh follows.
constexpr Role bert_pooler{"cls"};
constexpr Role bert_classifier{"cls.output"};

constexpr std::uint64_t max_bert_labels = 1 << 20;
constexpr std::uint64_t rank_pooling = 4;

bool has_class_with(const Settings& config, std::string_view part) {
  return std::ranges::any_of(config.texts("architectures"), [&](const std::string& name) {
    return name.find(part) != std::string::npos;
  });
}

bool classifies_sequences(const Settings& config) {
  return has_class_with(config, "ForSequenceClassification");
}

std::uint64_t label_count(const Settings& config) {
  const EditableJson& names = config.value("id2label");
  const std::uint64_t count = names.empty() ? config.count_or("num_labels", 2) : names.size();
  if (count == 0 || count > max_bert_labels) config.reject("num_labels", "from 1 to 1,048,576");
  return count;
}

/// RoBERTa numbers its positions from the one after the padding token's id.
std::uint64_t first_roberta_position(const Settings& config) {
  const std::uint64_t first = config.count("pad_token_id") + 1;
  if (first >= config.size("max_position_embeddings"))
    config.reject("max_position_embeddings", "more than pad_token_id + 1");
  return first;
}

/// The rows come back as zeros.
Change without_first_rows(std::uint64_t count) {
  return [count](Tensors& tensors) -> Undo {
    const Shape shape = tensors.at(0).shape();
    const Undo join = split_into(0, {count, shape[0] - count})(tensors);
    tensors.erase(tensors.begin());
    return [=](Tensors& rest) {
      rest.insert(rest.begin(), zeros({rest.at(0).dtype(), {count, shape[1]}}));
      join(rest);
    };
  };
}

void add_bert_encoder(Layout& model, std::uint64_t first_position) {
  const std::uint64_t width = model.width;
  model.add("embeddings.word_embeddings", roles::embedding, {model.vocabulary, width});
  Module& positions = model.add("embeddings.position_embeddings", roles::positions,
                                {model.config.size("max_position_embeddings"), width});
  if (first_position > 0) positions.change_weight(without_first_rows(first_position));
  model.add("embeddings.token_type_embeddings", bert_token_types,
            {model.config.size("type_vocab_size"), width});
  model.add("embeddings.LayerNorm", roles::embedding_norm, {width}).bias();
  model.stack({"encoder.layer.{}", "blk.{}"}, model.layers, [&](std::uint64_t) {
    const auto add_projection = [&](const std::string& name, const Role& role) {
      model.add("attention." + name, role, {width, width}).bias().heads(model.heads);
    };
    add_projection("self.query", roles::query);
    add_projection("self.key", roles::key);
    add_projection("self.value", roles::value);
    add_projection("output.dense", roles::attention_output);
    model.add("attention.output.LayerNorm", bert_attention_norm, {width}).bias();
    model.add("intermediate.dense", roles::up, {model.inner, width}).bias();
    model.add("output.dense", roles::down, {width, model.inner}).bias();
    model.add("output.LayerNorm", bert_layer_norm, {width}).bias();
  });
}

void add_bert_classifier(Layout& model, const char* name) {
  model.add(name, bert_classifier, {label_count(model.config), model.width}).bias().outside();
}

/// For a model that does not classify sequences.
void add_other_bert_heads(Layout& model) {
  model.add("pooler.dense", bert_pooler, {model.width, model.width})
      .optional()
      .bias(Need::optional);
  for (const char* start : {"cls.", "lm_head.", "classifier.", "qa_outputs."}) {
    model.apart({start,
                 "llama.cpp runs no head but that of sequence classification, so the file gives "
                 "embeddings"});
  }
  // A class with no head, such as BertModel, puts no prefix before its names.
  if (has_class_with(model.config, "For")) return;
  for (Module& module : model.modules()) module.outside();
}

/// llama.cpp gives the logits. Sentence Transformers' CrossEncoder may apply a function to them.
void note_score_function(GgufExport& out, const Settings& settings, std::string_view key) {
  if (!settings.has(key) || settings.text(key).ends_with(".Identity")) return;
  out.notes.push_back({settings.path_of(key),
                       "llama.cpp gives scores as logits, and does not apply this function"});
}

void export_bert_classifier(GgufExport& out) {
  out.keys["pooling_type"] = rank_pooling;
  const bool has_names = !out.config.value("id2label").empty();
  const Settings& names = out.config.inner("id2label");
  EditableJson labels = EditableJson::array();
  for (std::uint64_t at = 0, count = label_count(out.config); at < count; ++at)
    labels.push_back(has_names ? names.text(std::to_string(at)) : fmt::format("LABEL_{}", at));
  out.keys["classifier.output_labels"] = std::move(labels);

  note_score_function(out, out.config, "sbert_ce_default_activation_function");
  Settings& cross_encoder = out.config.inner("sentence_transformers");
  cross_encoder.ignore("version");
  note_score_function(out, cross_encoder, "activation_fn");
  if (out.config.size("type_vocab_size") > 1) {
    out.notes.push_back(
        {"type_vocab_size",
         "llama.cpp gives both texts of a pair the first token type, so its scores "
         "for pairs differ widely from Transformers', and may rank texts in another order"});
  }
}

void export_bert(GgufExport& out) {
  out.require(out.model.width % out.model.heads == 0, "num_attention_heads",
              "a number that divides hidden_size");
  out.keys["attention.causal"] = false;
  out.keys["tokenizer.ggml.token_type_count"] = out.config.size("type_vocab_size");
  if (out.config.text("hidden_act") == "gelu") {
    out.notes.push_back(
        {"hidden_act", "llama.cpp approximates GELU with tanh, so its results differ slightly"});
  }
  if (classifies_sequences(out.config)) export_bert_classifier(out);
}

/// llama.cpp's programs store a matrix of one row as a vector. 1 if the file lacks the tensor.
std::uint64_t rows_in_file(const GgufImport& in, std::string_view name) {
  const Tensor* tensor = in.tensors.find(name);
  return tensor != nullptr && tensor->shape().size() == 2 ? tensor->shape()[0] : 1;
}

void import_bert_labels(GgufImport& in) {
  std::vector<std::string> labels = in.keys.texts("classifier.output_labels");
  if (labels.empty()) {
    in.config["num_labels"] = rows_in_file(in, "cls.output.weight");
    return;
  }
  EditableJson names = EditableJson::object();
  std::map<std::string, std::size_t> ids;
  for (std::size_t at = 0; at < labels.size(); ++at) {
    append_member(names, std::to_string(at), labels[at]);
    ids.emplace(labels[at], at);
  }
  in.config["id2label"] = std::move(names);
  EditableJson& by_name = in.config["label2id"] = EditableJson::object();
  for (const auto& [label, id] : ids) append_member(by_name, label, id);
}

/// `stem` starts the names of Transformers' classes.
void import_bert(GgufImport& in, const std::string& stem) {
  in.config["type_vocab_size"] = rows_in_file(in, "token_types.weight");
  if (!in.has_tensor("cls.output.weight")) {
    // llama.cpp's converter writes a config's labels even for a model with no classifier.
    in.settled.emplace_back("classifier.output_labels");
    if (in.has_tensor("cls.weight")) return;
    in.left_out.push_back({"pooler.dense",
                           "the file has no pooler, so Transformers' pooler_output is random. "
                           "Embeddings do not use the pooler"});
    return;
  }
  if (!in.has_tensor("cls.weight")) {
    throw Error(ErrorCode::not_found,
                "the file has a classifier without this layer, which Transformers applies before "
                "the classifier. llama.cpp's converter drops it, so use the original model")
        .in_tensor("cls.weight");
  }
  in.config["architectures"] = EditableJson::array({stem + "ForSequenceClassification"});
  import_bert_labels(in);
}

/// A file that fails this test comes back as BERT, which computes the same from its positions.
bool is_roberta_with(const GgufImport& in, const char* tokenizer) {
  return in.keys.value("tokenizer.ggml.model") == tokenizer &&
         in.keys.has("tokenizer.ggml.padding_token_id") &&
         rows_in_file(in, "token_types.weight") == 1;
}

void import_roberta(GgufImport& in, const std::string& stem) {
  const std::uint64_t padding = in.keys.count("tokenizer.ggml.padding_token_id");
  in.config["pad_token_id"] = padding;
  in.config["max_position_embeddings"] = in.keys.size("context_length") + padding + 1;
  import_bert(in, stem);
}

}  // namespace

constexpr Family bert{
    .title = "BERT",
    .model_types = "bert",
    .class_name = "BertModel",
    .gguf = "bert",
    .like = &transformer,
    .caveat =
        "Embeddings and sequence classification. llama.cpp ignores token types, which changes a "
        "reranker's scores",
    .defaults = R"({"vocab_size": 30522, "hidden_size": 768, "num_hidden_layers": 12,
        "num_attention_heads": 12, "intermediate_size": 3072, "hidden_act": "gelu",
        "max_position_embeddings": 512, "type_vocab_size": 2, "layer_norm_eps": 1e-12,
        "tie_word_embeddings": true})",
    .fixed = R"({"hidden_act": ["gelu", "gelu_new", "gelu_pytorch_tanh", "gelu_fast"],
        "position_embedding_type": "absolute", "is_decoder": false, "add_cross_attention": false})",
    .harmless =
        "attention_probs_dropout_prob hidden_dropout_prob classifier_dropout num_labels "
        "output_past directionality pooler_fc_size pooler_num_attention_heads "
        "pooler_num_fc_layers pooler_size_per_head pooler_type",
    .reals = "layer_norm_eps=attention.layer_norm_epsilon",
    .prefixes = "bert.",
    .tensors =
        [](Layout& model) {
          add_bert_encoder(model, 0);
          if (!classifies_sequences(model.config)) return add_other_bert_heads(model);
          model.add("pooler.dense", bert_pooler, {model.width, model.width}).bias();
          add_bert_classifier(model, "classifier");
        },
    .to_gguf = export_bert,
    .from_gguf = [](GgufImport& in) { import_bert(in, "Bert"); },
};

constexpr Family roberta{
    .title = "RoBERTa",
    .model_types = "roberta",
    .class_name = "RobertaModel",
    .gguf = "bert",
    .like = &bert,
    .caveat = "Embeddings and sequence classification",
    .defaults = R"({"vocab_size": 50265, "pad_token_id": 1})",
    .prefixes = "roberta.",
    .tensors =
        [](Layout& model) {
          add_bert_encoder(model, first_roberta_position(model.config));
          if (!classifies_sequences(model.config)) return add_other_bert_heads(model);
          model.add("classifier.dense", bert_pooler, {model.width, model.width}).bias().outside();
          add_bert_classifier(model, "classifier.out_proj");
          // Older checkpoints have one, which this class never uses.
          model.apart({"pooler.", ""});
        },
    .to_gguf =
        [](GgufExport& out) {
          export_bert(out);
          out.keys["context_length"] =
              out.config.size("max_position_embeddings") - first_roberta_position(out.config);
        },
    .from_gguf = [](GgufImport& in) { import_roberta(in, "Roberta"); },
    .is_in = [](const GgufImport& in) { return is_roberta_with(in, "gpt2"); },
};

constexpr Family xlm_roberta{
    .title = "XLM-RoBERTa",
    .model_types = "xlm-roberta",
    .class_name = "XLMRobertaModel",
    .gguf = "bert",
    .like = &roberta,
    .caveat = "Embeddings and sequence classification",
    .defaults = R"({"vocab_size": 30522})",
    .from_gguf = [](GgufImport& in) { import_roberta(in, "XLMRoberta"); },
    .is_in = [](const GgufImport& in) { return is_roberta_with(in, "t5"); },
};

}  // namespace tensorkeep::families
