#include <fmt/ranges.h>

#include <map>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "models/derive/components.hpp"
#include "models/derive/derive.hpp"
#include "models/steps/dtype_rules.hpp"
#include "models/steps/floats.hpp"
#include "models/steps/quantizer.hpp"

namespace tensorkeep {
namespace {

/// By the names of their components.
using Quantizers = std::map<std::string, Quantizer>;

Quantizers quantizers_for(const Model& model, const quant::Writer& writer, NamedWeights& named,
                          Draft& draft) {
  Quantizers quantizers;
  for (const Component& component : components_of(model)) {
    try {
      quantizers.try_emplace(component.name, writer, model, component, named);
    } catch (const Error& error) {
      if (model.components.empty() || error.code() == ErrorCode::cancelled) throw;
      draft.left_alone.push_back(
          {component.name, named.has_globs()
                               ? "this component stays in floats: " + error.cause()
                               : "this component stays in floats, as its linear layers are not "
                                 "known. --quantize-only can name them"});
    }
  }
  if (quantizers.empty()) {
    fail(ErrorCode::unsupported,
         "no component of the pipeline has an architecture whose linear layers are known. Name "
         "the weights with --quantize-only GLOB, such as 'transformer.*blocks.*.weight'");
  }
  return quantizers;
}

void hand_out_weights(const Model& model, const QuantizeOptions& options, Draft& draft,
                      Quantizers& quantizers) {
  KeptFloats globs(options.keep_float);
  DTypeRules rules(options.dtype_for);
  for (Weight& weight : draft.weights) {
    std::vector<std::string> names = weight.names();
    const bool has_dtype = rules.find(names).has_value();
    names.push_back(origin_of(model, weight.parts.front().origin).input_name);
    const bool is_kept = globs.has(names) || has_dtype;
    for (auto& [component, quantizer] : quantizers) {
      if (component.empty() || weight.name().starts_with(component + "."))
        quantizer.take(weight, names, is_kept);
    }
  }
  globs.check_used();
}

}  // namespace

Model quantize(const Model& model, std::string_view scheme, const QuantizeOptions& options) {
  const quant::Writer* writer = quant::find_writer(lower_case(scheme));
  if (writer == nullptr) {
    fail(ErrorCode::invalid_argument, "there is no scheme {} for safetensors. Use one of {}",
         quote(scheme), fmt::join(quant::writer_names(), ", "));
  }
  if (!options.imatrix.empty())
    fail(ErrorCode::invalid_argument, "an importance matrix is only for GGUF's types");
  Model floats = as_transformers_floats(model);
  if (!options.dtype_for.empty()) floats = cast_model(floats, {std::nullopt, options.dtype_for});

  std::map<std::string, EditableJson> settings;
  Model result = derive(floats, [&](Draft& draft) {
    NamedWeights named(options.quantize_only);
    Quantizers quantizers = quantizers_for(floats, *writer, named, draft);
    hand_out_weights(floats, options, draft, quantizers);
    named.check_used();
    std::vector<Weight> added;
    for (auto& [component, quantizer] : quantizers) {
      if (quantizer.has_work()) settings.emplace(component, quantizer.run(draft, added));
    }
    if (settings.empty())
      fail(ErrorCode::not_found,
           "it has no linear layer to quantize. `inspect` shows what it holds");
    std::ranges::move(added, std::back_inserter(draft.weights));
  });

  // Experts may have new names, and the config is about to be made for those.
  result.folder = floats.folder;
  if (writer->loader == quant::Loader::comfyui) return result;
  change_history(result).is_quantized = true;
  result.folder = edited(result.folder, [settings](FolderEdit& edit) {
    for (const auto& pair : settings) {
      remove_quantization(edit, pair.first);
      edit.change_json(path_in(pair.first, config_name),
                       "it now says how the weights are quantized",
                       [&](EditableJson& config) { config["quantization_config"] = pair.second; });
    }
  });
  return result;
}

}  // namespace tensorkeep
