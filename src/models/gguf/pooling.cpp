#include "models/gguf/pooling.hpp"

#include <array>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/io/read_text.hpp"

namespace tensorkeep {
namespace {

using families::Settings;

struct PoolingMode {
  const char* name;
  /// The flag that older configs have in the place of `pooling_mode`.
  const char* flag;
  /// llama.cpp's number for it; 0 if it has none.
  std::uint32_t type;
};

constexpr auto pooling_modes = std::to_array<PoolingMode>({
    {"mean", "pooling_mode_mean_tokens", 1},
    {"cls", "pooling_mode_cls_token", 2},
    {"lasttoken", "pooling_mode_lasttoken", 3},
    {"max", "pooling_mode_max_tokens", 0},
    {"mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens", 0},
    {"weightedmean", "pooling_mode_weightedmean_tokens", 0},
});

constexpr const char* module_list_name = "modules.json";
/// llama.cpp has no such key, and normalizes as each request says. The name is Ollama's.
constexpr const char* normalize_key = "normalize_embeddings";
/// What follows "sentence_" in the name of the Transformer module's config. The first is today's.
constexpr Words transformer_config_stems = "bert roberta distilbert camembert albert xlm-roberta";

class PoolingExporter {
 public:
  PoolingExporter(const Folder& folder, std::string_view architecture, GgufModel& model)
      : folder_(folder), architecture_(architecture), model_(model) {}

  void run() {
    const auto file = folder_.open_if_there(module_list_name);
    if (!file) return;
    with_file(file->name(), [&] {
      const EditableJson modules = parse_editable(read_text(*file), "the file");
      if (!modules.is_array()) fail(ErrorCode::corrupt, "the file must be a list of modules");
      for (std::size_t at = 0; at < modules.size(); ++at) add_module(modules[at], at);
    });
    read("config_sentence_transformers.json", [&](Settings& settings) { check_usage(settings); });
    if (type_ == 0) return;
    model_.header.set(key("pooling_type"), gguf::Value::count(type_));
    model_.header.set(key(normalize_key), gguf::Value::flag(normalizes_));
    if (normalizes_) return;
    report(module_list_name,
           "the model does not normalize its embeddings, and llama.cpp's programs do unless they "
           "are given --embd-normalize -1");
  }

 private:
  std::string key(std::string_view name) const { return fmt::format("{}.{}", architecture_, name); }

  void report(std::string name, std::string reason) {
    model_.checkpoint.skipped.push_back({std::move(name), std::move(reason)});
  }

  /// `name` is a key of the file that is being read.
  void report_key(std::string_view name, std::string reason) {
    report(fmt::format("{}: {}", file_, name), std::move(reason));
  }

  void report_unread(const Settings& settings) {
    for (const std::string& name : settings.unread())
      report_key(name, "this setting is not known, and is not written to GGUF");
  }

  void report_unless(const Settings& settings, const char* name, Words usual, const char* reason) {
    if (settings.has(name) && !usual.contains(settings.text(name)))
      report_key(settings.path_of(name), reason);
  }

  /// Reports the keys that `check` leaves unread. False if there is no such file.
  bool read(const std::string& name, const std::function<void(Settings&)>& check) {
    const auto file = folder_.open_if_there(name);
    if (!file) return false;
    file_ = name;
    with_file(file->name(), [&] {
      const EditableJson json = parse_editable(read_text(*file), "the file");
      if (!json.is_object()) fail(ErrorCode::corrupt, "the file must be an object of settings");
      Settings settings(json, "", "the file");
      check(settings);
      report_unread(settings);
    });
    return true;
  }

  void add_module(const EditableJson& entry, std::size_t position) {
    Settings module(entry, fmt::format("{}.", position), "the list");
    const std::string type = module.text("type");
    const std::string path = module.text("path");
    module.ignore("idx name");
    file_ = module_list_name;
    report_unread(module);

    // The packages of the classes have changed, and their names have not.
    const std::string kind =
        type.starts_with("sentence_transformers.") ? type.substr(type.rfind('.') + 1) : "";
    const std::string config = path.empty() ? "config.json" : path + "/config.json";
    if (position == 0 && kind == "Transformer") {
      add_transformer(path);
    } else if (position > 0 && kind == "Pooling" && type_ == 0) {
      add_pooling(config);
    } else if (kind == "Normalize" && type_ != 0) {
      normalizes_ = true;
      if (!path.empty()) read(config, [&](Settings& settings) { check_normalize(settings); });
    } else if (position > 0 && kind == "LogitScore") {
      report(path, "llama.cpp gives the logits of all tokens, and makes no score of them");
    } else if (position == 0 || kind != "Dropout") {
      fail(ErrorCode::unsupported,
           "llama.cpp cannot run module {}, {}. It supports a Transformer, then Pooling, then "
           "Normalize. To convert the model without that module, remove it from this list",
           position, quote(type));
    }
  }

  void add_transformer(const std::string& path) {
    if (!path.empty() && path != ".") {
      fail(ErrorCode::unsupported,
           "the Transformer module is in the subfolder {}. Move its files beside this one, and "
           "make its path empty",
           quote(path));
    }
    transformer_config_stems.any([&](std::string_view stem) {
      return read(fmt::format("sentence_{}_config.json", stem),
                  [&](Settings& settings) { check_transformer(settings); });
    });
  }

  void check_transformer(Settings& settings) {
    const gguf::Value* context = model_.header.find(key("context_length"));
    const std::uint64_t longest = settings.count_or("max_seq_length", 0);
    if (longest > 0 && context != nullptr && longest < context->as_count().value_or(0)) {
      report_key("max_seq_length",
                 fmt::format("Sentence Transformers cuts each text to {} tokens, and llama.cpp "
                             "does not. Cut longer texts yourself",
                             with_commas(longest)));
    }
    if (settings.flag("do_lower_case")) {
      report_key("do_lower_case",
                 "llama.cpp does not apply this setting. Put each text in lower case yourself");
    }
    const char* other = "llama.cpp does not compute this output";
    report_unless(settings, "transformer_task",
                  "feature-extraction sequence-classification text-generation", other);
    report_unless(settings, "module_output_name", "token_embeddings scores causal_logits", other);
    const Settings& text = settings.inner("modality_config").inner("text");
    report_unless(text, "method", "forward", other);
    report_unless(text, "method_output_name", "last_hidden_state logits", other);
    settings.ignore("unpad_inputs");
  }

  void add_pooling(const std::string& config) {
    if (architecture_ == "t5") {
      fail(ErrorCode::unsupported,
           "llama.cpp pools no model that has a decoder. To convert the encoder alone, make the "
           "config's architectures [\"T5EncoderModel\"]");
    }
    if (!read(config, [&](Settings& settings) { choose_pooling(settings); }))
      fail(ErrorCode::not_found, "the Pooling module's {} is missing. Get it too", quote(config));
  }

  static std::vector<std::string> modes_in(const Settings& settings) {
    std::vector<std::string> flagged;
    for (const PoolingMode& mode : pooling_modes) {
      if (settings.flag(mode.flag)) flagged.emplace_back(mode.name);
    }
    if (settings.value("pooling_mode").is_string()) return {settings.text("pooling_mode")};
    if (settings.has("pooling_mode")) return settings.texts("pooling_mode");
    if (flagged.empty()) flagged.emplace_back("mean");
    return flagged;
  }

  void choose_pooling(Settings& settings) {
    const std::vector<std::string> modes = modes_in(settings);
    for (const PoolingMode& mode : pooling_modes) {
      if (modes.size() == 1 && modes[0] == mode.name) type_ = mode.type;
    }
    if (type_ == 0) {
      fail(ErrorCode::unsupported,
           "the pooling modes are {}, which llama.cpp would not compute. It supports one of mean, "
           "cls and lasttoken",
           printable(abbreviate(json_text(modes), 80)));
    }
    if (settings.has("include_prompt") && !settings.flag("include_prompt")) {
      report_key("include_prompt",
                 "llama.cpp pools the prompt's tokens too, so the embedding of a text with a "
                 "prompt differs");
    }
    settings.ignore("embedding_dimension word_embedding_dimension");
  }

  void check_normalize(const Settings& settings) {
    for (const char* name : {"module_input_name", "module_output_name"}) {
      report_unless(settings, name, "sentence_embedding",
                    "llama.cpp normalizes only the embedding that it returns");
    }
  }

  void check_usage(Settings& settings) {
    Settings& prompts = settings.inner("prompts");
    for (const auto& entry : settings.value("prompts").items()) {
      if (!prompts.has(entry.key()) || prompts.text(entry.key()).empty()) continue;
      const bool is_default = settings.value("default_prompt_name") == entry.key();
      report_key(prompts.path_of(entry.key()),
                 fmt::format("GGUF has no place for prompts. Put {} before {} yourself",
                             quote(prompts.text(entry.key())),
                             is_default ? "each text" : "each text of this kind"));
    }
    if (settings.has("truncate_dim")) {
      report_key("truncate_dim",
                 fmt::format("llama.cpp gives whole embeddings. Keep the first {} values of each",
                             with_commas(settings.size("truncate_dim"))));
    }
    report_unless(settings, "similarity_fn_name", normalizes_ ? "cosine dot" : "cosine",
                  "GGUF does not say how embeddings are compared. Use this function yourself");
    report_unless(settings, "activation_fn", "torch.nn.modules.linear.Identity",
                  "llama.cpp gives scores as logits, and does not apply this function");
    settings.ignore("__version__ model_type default_prompt_name");
  }

  const Folder& folder_;
  std::string_view architecture_;
  GgufModel& model_;
  std::string file_;
  std::uint32_t type_ = 0;
  bool normalizes_ = false;
};

}  // namespace

void export_pooling(const Folder& folder, std::string_view architecture, GgufModel& model) {
  PoolingExporter(folder, architecture, model).run();
}

void import_pooling(families::GgufImport& in) {
  const std::uint64_t type = in.keys.count_or("pooling_type", 0);
  if (type == 0 || std::ranges::count(pooling_modes, type, &PoolingMode::type) == 0) return;
  in.settled.insert(in.settled.end(), {"pooling_type", normalize_key});

  // These are the older forms, which every version of Sentence Transformers reads.
  EditableJson modules = EditableJson::array();
  const auto add_module = [&](const char* kind, const char* path) {
    modules.push_back({{"idx", modules.size()},
                       {"name", std::to_string(modules.size())},
                       {"path", path},
                       {"type", fmt::format("sentence_transformers.models.{}", kind)}});
  };
  add_module("Transformer", "");
  add_module("Pooling", "1_Pooling");
  if (!in.keys.has(normalize_key) || in.keys.flag(normalize_key))
    add_module("Normalize", "2_Normalize");
  in.files[module_list_name] = std::move(modules);

  EditableJson pooling{{"word_embedding_dimension", in.keys.size("embedding_length")}};
  for (const PoolingMode& mode : pooling_modes) {
    if (mode.type != 0) pooling[mode.flag] = mode.type == type;
  }
  in.files["1_Pooling/config.json"] = std::move(pooling);
  in.files["sentence_bert_config.json"] = {{"max_seq_length", in.keys.size("context_length")},
                                           {"do_lower_case", false}};
}

}  // namespace tensorkeep
