#include "models/schemes/recognise.hpp"

#include <algorithm>
#include <set>
#include <span>

#include "core/base/dtype_names.hpp"
#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/io/read_text.hpp"
#include "models/schemes/linear_weights.hpp"
#include "models/schemes/schemes.hpp"

namespace tensorkeep {
namespace {

using quant::Settings;

struct Scheme {
  std::string_view method;
  quant::Recognise recognise;
  /// Its tensors say all that there is to know, so it needs no config.
  bool is_evident = false;
};

constexpr auto schemes = std::to_array<Scheme>({
    {"fp8", quant::recognise_fp8, true},
    {"fbgemm_fp8", quant::recognise_fp8},
    {"mxfp4", quant::recognise_mxfp4, true},
    {"gptq", quant::recognise_gptq},
    {"awq", quant::recognise_awq},
    {"compressed-tensors", quant::recognise_compressed_tensors},
    {"bitsandbytes", quant::recognise_bitsandbytes, true},
    {"mlx", quant::recognise_mlx},
});

/// Counters and positions are I64, and masks BOOL.
bool may_be_codes(const NamedTensor& entry) {
  const DType dtype = entry.tensor.dtype();
  return !is_wide_float(dtype) && dtype != DType::i64 && dtype != DType::boolean &&
         dtype != DType::c64;
}

std::unique_ptr<const JsonDocument> read_json(const Folder* folder, std::string_view name) {
  const auto file = folder != nullptr ? folder->open_if_there(name) : nullptr;
  if (!file) return nullptr;
  return with_file(file->name(), [&] {
    return std::make_unique<JsonDocument>(read_text(*file), "the config", ErrorCode::corrupt);
  });
}

std::string method_of(const JsonDocument& json, Json values) {
  const auto has = [&](const char* key) { return JsonDocument::find(values, key).has_value(); };
  if (has("quant_method")) return lower_case(json.text_or(values, "quant_method"));
  // From before methods were named.
  if (has("load_in_8bit") || has("load_in_4bit")) return "bitsandbytes";
  if (has("w_bit")) return "awq";
  if (has("config_groups")) return "compressed-tensors";
  return has("desc_act") || has("damp_percent") ? "gptq" : "(unnamed)";
}

Settings read_settings(const Folder* folder) {
  Settings settings{read_json(folder, "config.json")};
  if (const JsonDocument* json = settings.json.get()) {
    const Json root = json->root();
    settings.model_type = json->text_or(root, "model_type");
    const auto dtype =
        from_framework_name(json->text_or(root, "dtype", json->text_or(root, "torch_dtype")));
    if (dtype && is_wide_float(*dtype)) settings.dtype = *dtype;
    const auto mlx = JsonDocument::find(root, "quantization");
    const auto text_model = JsonDocument::find(root, "text_config").value_or(root);
    for (const Json parent : {text_model, root}) {
      for (const std::string_view key : quantization_keys) {
        if (const auto values = JsonDocument::find(parent, key)) settings.values = *values;
      }
    }
    if (mlx && JsonDocument::find(*mlx, "bits")) {
      settings.values = *mlx;
      settings.method = "mlx";
    }
  }
  for (const std::string_view name : std::span(quantization_files).first(2)) {
    auto json = settings.values ? nullptr : read_json(folder, name);
    if (!json) continue;
    settings.values = json->root();
    settings.json = std::move(json);
  }
  if (settings.values && settings.method.empty())
    settings.method = method_of(*settings.json, *settings.values);
  return settings;
}

std::string known_methods() {
  std::string names;
  for (const Scheme& scheme : schemes)
    names += (names.empty() ? "" : ", ") + std::string(scheme.method);
  return names;
}

/// What is left must not pass for a float weight.
void check_rest(const Checkpoint& checkpoint, const Settings& settings) {
  std::set<std::string_view> parts;
  for (const QuantizedWeight& weight : checkpoint.quantized)
    parts.insert(weight.parts.begin(), weight.parts.end());
  const bool has_scaled_fp8 = std::ranges::any_of(
      checkpoint.quantized, [](const auto& weight) { return weight.scheme.starts_with("FP8"); });
  for (const NamedTensor& entry : checkpoint.tensors) {
    if (parts.contains(entry.name)) continue;
    const std::string_view leaf = split_module(entry.name).second;
    if (settings.method == "awq" && leaf == "scales") {
      throw Error(ErrorCode::unsupported,
                  "it is an AWQ scale of activations, which a float model has no place for and "
                  "cannot do without. Use the library that made it")
          .in_tensor(entry.name);
    }
    if (!may_be_codes(entry)) continue;
    const bool is_packed = leaf == "qweight" || leaf == "qzeros" || leaf == "weight_packed" ||
                           leaf.ends_with("_proj_blocks");
    const bool is_matrix =
        entry.tensor.shape().size() >= 2 && (leaf == "weight" || leaf.ends_with("_proj"));
    if (settings.values && (is_packed || is_matrix)) {
      throw make_error(
          ErrorCode::unsupported,
          "it is {}, in a layout that is not known for the scheme {}. Use the library that made it",
          dtype_name(entry.tensor.dtype()), quote(settings.method))
          .in_tensor(entry.name);
    }
    if (is_matrix && has_scaled_fp8 && is_float8(entry.tensor.dtype())) {
      throw Error(ErrorCode::not_found,
                  "it has no scale, and the other FP8 weights have theirs. Open the model's whole "
                  "folder")
          .in_tensor(entry.name);
    }
    if (is_packed || (is_matrix && !is_float8(entry.tensor.dtype()))) {
      throw Error(ErrorCode::not_found,
                  "it seems to be quantized, and no config.json beside it has a "
                  "quantization_config to say how. Open the model's whole folder")
          .in_tensor(entry.name);
    }
  }
}

void find_weights(Checkpoint& checkpoint, const Settings& settings) {
  if (settings.values &&
      std::ranges::find(schemes, settings.method, &Scheme::method) == schemes.end()) {
    fail(ErrorCode::unsupported, "its scheme of quantization, {}, is not supported. These are: {}",
         quote(settings.method), known_methods());
  }
  for (const NamedTensor& entry : checkpoint.tensors) {
    for (const Scheme& scheme : schemes) {
      if (settings.values ? scheme.method != settings.method : !scheme.is_evident) continue;
      auto weight = with_tensor(
          entry.name, [&] { return scheme.recognise(settings, checkpoint.tensors, entry); });
      if (!weight) continue;
      const bool is_transposed =
          has_inputs_first(settings.model_type, weight->name) && settings.method != "mlx";
      checkpoint.quantized.push_back(is_transposed ? quant::transposed(*weight)
                                                   : std::move(*weight));
      break;
    }
  }
  check_rest(checkpoint, settings);
}

}  // namespace

void recognise_quantized(Checkpoint& checkpoint, const Folder* folder) {
  if (std::ranges::none_of(checkpoint.tensors, may_be_codes)) return;
  try {
    find_weights(checkpoint, read_settings(folder));
  } catch (const Error& error) {
    if (error.code() == ErrorCode::cancelled) throw;
    checkpoint.quantization_fault = error;
  }
}

}  // namespace tensorkeep
