#include "models/config/config_edits.hpp"

namespace tensorkeep {
namespace {

EditableJson& text_settings_in(EditableJson& config) {
  const auto inner = config.find("text_config");
  return inner != config.end() && inner->is_object() ? *inner : config;
}

}  // namespace

void set_vocabulary_size(EditableJson& config, std::uint64_t size) {
  if (config.contains("vocab_size")) config["vocab_size"] = size;
  text_settings_in(config)["vocab_size"] = size;
}

bool may_set_untied(const EditableJson& config) {
  const auto has = [&](const char* key, bool value) {
    return config.contains(key) && config[key] == value;
  };
  return !has("is_encoder_decoder", true) || has("tie_word_embeddings", false);
}

void set_untied(EditableJson& config) {
  config["tie_word_embeddings"] = false;
  text_settings_in(config)["tie_word_embeddings"] = false;
}

}  // namespace tensorkeep
