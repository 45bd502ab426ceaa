#include "models/schemes/settings.hpp"

#include "core/base/fail.hpp"
#include "core/base/text.hpp"

namespace tensorkeep::quant {
namespace {

std::string method_of(const JsonDocument& json, Json values) {
  const auto has = [&](const char* key) { return JsonDocument::find(values, key).has_value(); };
  if (has("quant_method")) {
    const std::string method = lower_case(json.text_or(values, "quant_method"));
    // Mistral writes the first, and servers add a format to the second.
    if (method == "compressed_tensors") return "compressed-tensors";
    return method.starts_with("modelopt_") ? "modelopt" : method;
  }
  if (has("qformat_weight")) return "mistral";
  if (has("quant_algo")) return "modelopt";
  // From before methods were named.
  if (has("load_in_8bit") || has("load_in_4bit")) return "bitsandbytes";
  if (has("w_bit")) return "awq";
  if (has("config_groups")) return "compressed-tensors";
  return has("desc_act") || has("damp_percent") ? "gptq" : "(unnamed)";
}

void take_values(Settings& settings, Json values) {
  settings.values = values;
  for (const auto [key, value] : settings.json->object(values, "quantization_config"))
    settings.members.insert_or_assign(key, value);
  if (settings.method.empty()) settings.method = method_of(*settings.json, values);
}

void read_modelopt_file(Settings& settings, const Folder* folder) {
  auto json = ModelConfig::in(folder, "hf_quant_config.json");
  if (!json) return;
  const Json values = JsonDocument::find(json->root(), "quantization").value_or(json->root());
  // Without an algorithm, only the cache is quantized.
  if (!JsonDocument::find(values, "quant_algo")) return;
  settings.json = std::move(json);
  take_values(settings, values);
}

void read_mistral_file(Settings& settings, const Folder* folder) {
  auto json = ModelConfig::in(folder, mistral_config_name);
  if (!json) return;
  auto values = JsonDocument::find(json->root(), "quantization_config");
  if (!values) values = JsonDocument::find(json->root(), "quantization");
  if (!values || !values->is_object() || is_unset(*values)) return;
  if (!settings.json) settings.dtype = json->dtype().value_or(DType::bf16);
  settings.json = std::move(json);
  take_values(settings, *values);
}

}  // namespace

Settings settings_in(std::unique_ptr<const ModelConfig> config) {
  Settings settings{std::move(config)};
  if (!settings.json) return settings;
  const Json root = settings.json->root();
  settings.model_type = settings.json->model_type();
  settings.dtype = settings.json->dtype().value_or(DType::f32);

  std::optional<Json> values;
  for (const Json parent : {JsonDocument::find(root, "text_config").value_or(root), root}) {
    settings_keys.each([&](std::string_view key) {
      if (const auto found = JsonDocument::find(parent, key)) values = *found;
    });
  }
  if (const auto mlx = JsonDocument::find(root, "quantization");
      mlx && JsonDocument::find(*mlx, "bits")) {
    values = *mlx;
    settings.method = "mlx";
  }
  if (values) take_values(settings, *values);
  return settings;
}

Settings read_settings(const Folder* folder) {
  Settings settings = settings_in(ModelConfig::in(folder));
  settings_files.each([&](std::string_view name) {
    auto json = settings.values ? nullptr : ModelConfig::in(folder, name);
    if (!json) return;
    settings.json = std::move(json);
    take_values(settings, settings.json->root());
  });
  if (!settings.values) read_modelopt_file(settings, folder);
  if (!settings.values) read_mistral_file(settings, folder);
  return settings;
}

void check_keys(Json object, std::initializer_list<Words> known, std::string_view scheme) {
  if (!object.is_object()) return;
  for (const auto [key, value] : object.get_object()) {
    if (is_unset(value)) continue;
    const std::string given =
        value.is_string() ? std::string(value.get_string().value()) : simdjson::minify(value);
    const std::string pair = fmt::format("{}={}", key, lower_case(given));
    const auto has_it = [&, name = key](Words words) {
      return words.contains(name) || words.contains(pair);
    };
    if (std::ranges::any_of(known, has_it)) continue;
    fail(ErrorCode::unsupported,
         "the {} setting {} is {}, which is not supported and may change the weights' values. Use "
         "the library that made the model or, if the setting is harmless, remove it",
         scheme, quote(key), quote(given));
  }
}

}  // namespace tensorkeep::quant
