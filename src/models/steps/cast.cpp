#include <map>

#include "core/base/dtype_names.hpp"
#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "models/config/model_config.hpp"
#include "models/config/model_files.hpp"
#include "models/derive/components.hpp"
#include "models/derive/derive.hpp"
#include "models/schemes/scales.hpp"
#include "models/steps/dtype_rules.hpp"
#include "models/steps/merge.hpp"
#include "tensorkeep/transform.hpp"
#include "transforms/views/cast_losses.hpp"

namespace tensorkeep {
namespace {

/// Whether a cast of the whole model changes it.
bool is_float_weight(const Weight& weight, const quant::ScaleFinder& scales) {
  const Part& part = weight.parts.front();
  return weight.gives_values() && (is_wide_float(part.tensor.dtype()) || part.tensor.decoder()) &&
         !scales.is_scale({part.name(), part.tensor});
}

void cast_weight(Weight& weight, DType dtype, bool counts_losses) {
  Part& part = weight.parts.front();
  if (counts_losses) part.losses = std::make_shared<CastLosses>();
  part.tensor =
      with_tensor(part.name(), [&] { return counting_cast(part.tensor, dtype, part.losses); });
  weight.encoding.reset();
}

void remember_cast(const Tensor& before, const Tensor& after,
                   std::map<const TensorType*, UndoableCast>& casts) {
  const auto earlier = casts.find(&before.type());
  casts.emplace(&after.type(),
                UndoableCast{after, earlier != casts.end() ? earlier->second.before : before});
}

/// Transformers loads a model in the dtype that its config names.
void set_dtype(EditableJson& json, DType dtype) {
  if (!json.is_structured()) return;
  for (const auto& [key, value] : json.items()) {
    const bool names_dtype = (key == "dtype" || key == "torch_dtype") && value.is_string();
    const auto old = names_dtype ? from_framework_name(value.get<std::string>()) : std::nullopt;
    if (old && is_wide_float(*old)) value = framework_name(dtype);
    set_dtype(value, dtype);
  }
}

/// The dtype that most of a component's floats have, if the options reach any of them.
std::optional<DType> dtype_for_config(const std::vector<Weight>& weights, const std::string& prefix,
                                      const quant::ScaleFinder& scales,
                                      const CastOptions& options) {
  std::map<DType, std::uint64_t> counts;
  bool is_reached = options.dtype.has_value();
  for (const Weight& weight : weights) {
    const Part& part = weight.parts.front();
    if (!part.name().starts_with(prefix) || !is_float_weight(weight, scales)) continue;
    counts[part.tensor.dtype()] += part.tensor.type().elements();
    is_reached |= part.losses != nullptr;
  }
  if (!is_reached || counts.empty()) return options.dtype;
  return std::ranges::max_element(counts, {}, [](const auto& pair) { return pair.second; })->first;
}

void report_uncast(Draft& draft, const quant::ScaleFinder& scales, DType dtype) {
  std::vector<const Weight*> quantized;
  bool has_floats = false;
  for (const Weight& weight : draft.weights) {
    const Part& part = weight.parts.front();
    has_floats |= part.losses != nullptr;
    const bool is_fp8 = is_float8(part.tensor.dtype()) && part.tensor.dtype() != dtype &&
                        !part.losses && !scales.is_scale({part.name(), part.tensor});
    if (weight.encoding || is_fp8) quantized.push_back(&weight);
  }
  if (!quantized.empty()) {
    draft.left_alone.push_back(
        {quantized.front()->name(),
         fmt::format(
             "a cast leaves quantized and FP8 weights as they are, and the model has {}. To "
             "make them {}, dequantize too",
             with_commas(quantized.size()), dtype_name(dtype))});
  } else if (!has_floats) {
    draft.left_alone.push_back({std::string(dtype_name(dtype)), "the model has no floats to cast"});
  }
}

}  // namespace

Checkpoint cast(const Checkpoint& checkpoint, DType dtype, const Selector& selector) {
  check_castable(dtype);
  const auto step = [&](Draft& draft) {
    for (Weight& weight : draft.weights) {
      for (Part& part : weight.parts) {
        with_tensor(part.name(), [&] {
          if (!selector(checkpoint.tensors[part.origin])) return;
          if (part.tensor.dtype() != dtype && !weight.gives_values()) {
            draft.quantization_fault =
                Error(ErrorCode::unsupported,
                      "a part of this quantized weight was cast. Dequantize before casting")
                    .in_tensor(weight.name());
          }
          if (part.tensor.dtype() != dtype) weight.encoding.reset();
          part.tensor = cast(part.tensor, dtype);
        });
      }
    }
  };
  return map_weights(checkpoint, step).checkpoint;
}

Checkpoint cast(const Checkpoint& checkpoint, DType dtype) {
  check_castable(dtype);
  const quant::ScaleFinder scales(checkpoint);
  const auto step = [&](Draft& draft) {
    for (Weight& weight : draft.weights) {
      if (is_float_weight(weight, scales)) cast_weight(weight, dtype, false);
    }
  };
  return map_weights(checkpoint, step).checkpoint;
}

Model cast_model(const Model& model, const CastOptions& options) {
  if (options.dtype) check_castable(*options.dtype);
  for (const DTypeRule& rule : options.dtype_for) {
    if (!rule.gguf_type.empty()) {
      fail(ErrorCode::invalid_argument,
           "{} is a type of GGUF, which safetensors cannot hold. Give {} a dtype such as bf16, or "
           "choose an output whose name ends in .gguf",
           quote(rule.gguf_type), quote(rule.pattern));
    }
    check_castable(rule.dtype);
  }
  const quant::ScaleFinder scales(model.checkpoint);
  std::map<std::string, DType> config_dtypes;
  auto casts = history_of(model).casts;
  Model result = derive(model, [&](Draft& draft) {
    DTypeRules rules(options.dtype_for);
    for (Weight& weight : draft.weights) {
      if (!is_float_weight(weight, scales)) continue;
      const auto own = options.dtype_for.empty() ? std::nullopt : rules.find(weight.names());
      if (!own && !options.dtype) continue;
      const Tensor before = weight.parts.front().tensor;
      cast_weight(weight, own ? *own : *options.dtype, true);
      // A rule may set the type of any matrix of a GGUF file.
      if (model.format == "gguf" && (!own || before.shape().size() < 2))
        remember_cast(before, weight.parts.front().tensor, casts);
    }
    rules.report_unused(draft);
    if (options.dtype) report_uncast(draft, scales, *options.dtype);
    for (const Component& component : components_of(model)) {
      const auto dtype = dtype_for_config(draft.weights, prefix_of(component), scales, options);
      if (dtype && is_wide_float(*dtype))
        config_dtypes.emplace(path_in(component.name, config_name), *dtype);
    }
  });

  if (options.dtype) withdraw_narrowing(result);
  History& history = change_history(result);
  history.casts = std::move(casts);
  if (options.dtype && is_wide_float(*options.dtype)) history.dtype = options.dtype;
  result.folder = edited(result.folder, [config_dtypes](FolderEdit& edit) {
    for (const auto& pair : config_dtypes) {
      edit.change_json(pair.first, fmt::format("its dtype is now {}", framework_name(pair.second)),
                       [&](EditableJson& config) { set_dtype(config, pair.second); });
    }
  });
  return result;
}

}  // namespace tensorkeep
