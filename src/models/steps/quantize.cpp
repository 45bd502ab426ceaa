#include <fmt/ranges.h>

#include <map>
#include <set>

#include "core/base/dtype_names.hpp"
#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "models/architectures/linear_layers.hpp"
#include "models/derive/components.hpp"
#include "models/derive/derive.hpp"
#include "models/schemes/recognise.hpp"
#include "models/schemes/settings.hpp"
#include "models/schemes/writers.hpp"
#include "models/steps/dtype_rules.hpp"
#include "models/steps/floats.hpp"
#include "tensorkeep/transform.hpp"

namespace tensorkeep {
namespace {

/// Quantizes the linear layers of one component.
class Quantizer {
 public:
  Quantizer(const quant::Writer& writer, const Folder* folder, const Component& component)
      : writer_(writer),
        prefix_(prefix_of(component)),
        config_(ModelConfig::in(folder, path_in(component.name, config_name))) {
    if (!config_) {
      fail(ErrorCode::not_found,
           "quantizing needs the model's config.json. Put it in the folder of the weights");
    }
    model_type_ = with_file(config_->file(), [&] {
      return config_->text(config_->field(config_->root(), "model_type"), "model_type");
    });
    linear_layers_ = linear_layers_of(*config_);
  }

  /// Returns the `quantization_config`.
  EditableJson run(std::vector<Weight>& weights, const std::set<const Weight*>& kept) {
    for (Weight& weight : weights) {
      if (weight.name().starts_with(prefix_)) take(weight, kept.contains(&weight));
    }
    if (chosen_.empty()) {
      fail(ErrorCode::not_found,
           "it has no linear layer to quantize. `inspect` shows what it holds");
    }
    const quant::Encoder encoder =
        writer_.start(matrices_, {float_modules_.begin(), float_modules_.end()});
    const quant::Settings settings = settings_for(encoder);
    for (std::size_t index = 0; index < chosen_.size(); ++index) {
      with_tensor(matrices_[index].name,
                  [&] { encode(*chosen_[index], matrices_[index], encoder, settings); });
    }
    return encoder.settings;
  }

 private:
  void take(Weight& weight, bool is_kept) {
    const NamedTensor entry{weight.name(), weight.parts.front().tensor};
    const auto layer =
        linear_layers_(std::string_view(entry.name).substr(prefix_.size()), entry.tensor.shape());
    if (is_kept || !layer) {
      weight.parts.front().tensor = finite_only(entry.tensor);
      for (const std::string& name : weight.names()) {
        if (name.ends_with(".weight") && name.starts_with(prefix_) &&
            entry.tensor.shape().size() == 2)
          float_modules_.emplace(split_module(name.substr(prefix_.size())).first);
      }
      return;
    }
    const bool is_transposed = layer->has_inputs_first;
    with_tensor(entry.name, [&] {
      if (is_transposed && !writer_.takes_inputs_first) {
        fail(ErrorCode::unsupported,
             "no loader takes {} in GPT-2's Conv1D layers. Use nf4, or GGUF", writer_.name);
      }
      if (!is_wide_float(entry.tensor.dtype()) && !is_float8(entry.tensor.dtype())) {
        fail(ErrorCode::unsupported, "it is {}, and only floats can be quantized",
             dtype_name(entry.tensor.dtype()));
      }
    });
    chosen_.push_back(&weight);
    matrices_.push_back({entry.name, is_transposed ? transpose(entry.tensor) : entry.tensor});
  }

  quant::Settings settings_for(const quant::Encoder& encoder) const {
    const EditableJson config{{"model_type", model_type_},
                              {"dtype", framework_name(config_->dtype().value_or(DType::f32))},
                              {"quantization_config", encoder.settings}};
    return quant::settings_in(std::make_unique<ModelConfig>(json_text(config), config_->file()));
  }

  /// The result is read as any other model is, so it can be decoded and cut like one.
  static void encode(Weight& weight, const NamedTensor& matrix, const quant::Encoder& encoder,
                     const quant::Settings& settings) {
    const auto tally = std::make_shared<LossTally>();
    TensorMap parts;
    for (auto& [suffix, part] : encoder.encode(matrix, tally))
      parts.add(std::string(split_module(matrix.name).first) + suffix, std::move(part));
    weight.replace({parts.begin(), parts.end()},
                   quant::recognise_weight(settings, parts, parts[0]));
    weight.parts.front().tally = tally;
  }

  const quant::Writer& writer_;
  std::string prefix_;
  std::unique_ptr<const ModelConfig> config_;
  std::string_view model_type_;
  LinearLayers linear_layers_;
  std::vector<Weight*> chosen_;
  /// For each of those, with its outputs first.
  std::vector<NamedTensor> matrices_;
  // A head that the config ties is not among the tensors.
  std::set<std::string> float_modules_{"lm_head"};
};

std::set<const Weight*> weights_kept_float(const Model& model, const Draft& draft,
                                           const QuantizeOptions& options) {
  KeptFloats globs(options.keep_float);
  DTypeRules rules(options.dtype_for);
  std::set<const Weight*> kept;
  for (const Weight& weight : draft.weights) {
    std::vector<std::string> names = weight.names();
    const bool has_dtype = rules.find(names).has_value();
    names.push_back(origin_of(model, weight.parts.front().origin).input_name);
    if (globs.has(names) || has_dtype) kept.insert(&weight);
  }
  globs.check_used();
  return kept;
}

}  // namespace

Model quantize(const Model& model, std::string_view scheme, const QuantizeOptions& options) {
  const quant::Writer* writer = quant::find_writer(lower_case(scheme));
  if (writer == nullptr) {
    fail(ErrorCode::invalid_argument, "there is no scheme {} for safetensors. Use one of {}",
         quote(scheme), fmt::join(quant::writer_names(), ", "));
  }
  Model floats = as_transformers_floats(model);
  if (!options.dtype_for.empty()) floats = cast_model(floats, {std::nullopt, options.dtype_for});

  std::map<std::string, EditableJson> settings;
  Model result = derive(floats, [&](Draft& draft) {
    const std::set<const Weight*> kept = weights_kept_float(floats, draft, options);
    for (const Component& component : components_of(floats)) {
      std::optional<Quantizer> quantizer;
      try {
        quantizer.emplace(*writer, floats.folder.get(), component);
      } catch (const Error& error) {
        if (floats.components.empty() || error.code() == ErrorCode::cancelled) throw;
        draft.left_alone.push_back(
            {component.name, "this component stays in floats, as its linear layers are not known"});
        continue;
      }
      settings.emplace(component.name, quantizer->run(draft.weights, kept));
    }
    if (settings.empty()) {
      fail(ErrorCode::unsupported,
           "no component of the pipeline has an architecture whose linear layers are known");
    }
  });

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
