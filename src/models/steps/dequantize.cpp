#include <set>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "formats/onnx/float_names.hpp"
#include "models/derive/components.hpp"
#include "models/derive/derive.hpp"
#include "models/schemes/marks.hpp"
#include "models/schemes/mlx_layout.hpp"
#include "models/schemes/scales.hpp"
#include "models/schemes/schemes.hpp"
#include "models/steps/expert_layouts.hpp"
#include "models/steps/floats.hpp"
#include "tensorkeep/steps.hpp"
#include "tensorkeep/transform.hpp"
#include "transforms/views/unrounded.hpp"

namespace tensorkeep {
namespace {

constexpr const char* activations_reason = "it scales activations, which a float model does not";

Tensor floats_of(const QuantizedWeight& weight, std::optional<DType> dtype) {
  const auto decode = [floats = weight.decode](DType wanted) {
    return is_wide_float(wanted) ? floats(wanted) : cast(floats(DType::f32), wanted);
  };
  if (dtype || weight.blocks) return decode(dtype.value_or(weight.type.dtype));
  return unrounded(weight.type.dtype, decode);
}

/// ONNX's weights go by the names and the axes of their codes until they are decoded.
NamedTensor as_in_float_model(const QuantizedWeight& weight, const Tensor& floats) {
  if (!weight.packing || !weight.packing->float_form) return {weight.name, floats};
  const Packing::FloatForm& form = *weight.packing->float_form;
  return {with_ending_changed(weight.name, form.codes_name, form.name).value_or(weight.name),
          form.is_transposed ? transpose(floats) : floats};
}

void warn_of_gemms(Draft& draft, const Checkpoint& input) {
  const auto is_in_doubt = [](const QuantizedWeight& weight) {
    return weight.packing && weight.packing->float_form && weight.packing->float_form->is_in_doubt;
  };
  const auto first = std::ranges::find_if(input.quantized, is_in_doubt);
  if (first == input.quantized.end()) return;
  draft.left_alone.push_back(
      {std::string(onnx::gemm_note),
       fmt::format("ONNX Runtime's quantizer made {} of these a MatMul, such as that of {}. Their "
                   "matrices are [in, out], and the float model may have had [out, in]. For "
                   "PyTorch's orientation, add --layout torch",
                   std::ranges::count_if(input.quantized, is_in_doubt), quote(first->name))});
}

/// The tensors that a file's graph uses only to scale activations, each known by its handle.
std::set<const TensorType*> declared_activation_scales(const Checkpoint& input) {
  std::set<const void*> lists;
  std::set<const TensorType*> scales;
  for (const QuantizedWeight& weight : input.quantized) {
    const auto* list = weight.packing ? weight.packing->activation_scales.get() : nullptr;
    if (list == nullptr || !lists.insert(list).second) continue;
    for (const Tensor& scale : *list) scales.insert(&scale.type());
  }
  return scales;
}

void decode_weights(Draft& draft, const Checkpoint& input, std::optional<DType> dtype) {
  if (draft.quantization_fault) throw Error(*draft.quantization_fault);
  const quant::ScaleFinder scales(input);
  const auto declared = declared_activation_scales(input);
  warn_of_gemms(draft, input);
  if (draft.metadata && !input.quantized.empty()) quant::remove_torchao_metadata(*draft.metadata);
  for (Weight& weight : draft.weights) {
    if (weight.encoding) {
      for (const Part& part : std::span(weight.parts).subspan(1)) {
        // Those of fused experts have an underscore in the place of the dot.
        const auto ends = [&](std::string_view word) { return part.name().ends_with(word); };
        if (quant::activation_scales.any(ends))
          draft.skipped.push_back({part.name(), activations_reason});
      }
      weight.replace({as_in_float_model(*weight.encoding, floats_of(*weight.encoding, dtype))});
      continue;
    }
    const NamedTensor entry{weight.name(), weight.parts.front().tensor};
    if (quant::is_mark(entry.name)) {
      draft.skipped.push_back({entry.name, "it marks the input as quantized"});
      weight.parts.clear();
    } else if (declared.contains(&entry.tensor.type()) ||
               (!input.quantized.empty() && quant::is_attention_scale(entry))) {
      draft.skipped.push_back({entry.name, activations_reason});
      weight.parts.clear();
    } else if (!input.quantized.empty() && entry.name.ends_with("_quantized") &&
               (entry.tensor.dtype() == DType::u8 || entry.tensor.dtype() == DType::i8)) {
      draft.left_alone.push_back(
          {entry.name,
           "the tensor seems to hold codes whose scale is not known, and stays as stored"});
    } else if (entry.tensor.decoder() ||
               (is_float8(entry.tensor.dtype()) && !scales.is_scale(entry))) {
      // FP8 with no scale has no wider dtype of its own, and waits for a cast.
      const auto widen = [values = entry.tensor](DType wanted) { return cast(values, wanted); };
      if (dtype) weight.parts.front().tensor = widen(*dtype);
      if (!dtype && !entry.tensor.decoder())
        weight.parts.front().tensor = unrounded(entry.tensor.dtype(), widen);
    }
  }
}

void erase_settings(EditableJson& config) {
  quant::settings_keys.each([&](std::string_view key) { config.erase(std::string(key)); });
}

bool is_from_mlx(const Checkpoint& checkpoint) {
  const auto is_mlx = [](const QuantizedWeight& weight) {
    return weight.scheme.starts_with("MLX");
  };
  return std::ranges::any_of(checkpoint.quantized, is_mlx) ||
         (checkpoint.metadata &&
          std::ranges::count(*checkpoint.metadata, Metadata::value_type("format", "mlx")) > 0);
}

/// Why the model is not one that Transformers loads; empty if it is, or is no model of MLX's.
std::optional<std::string> own_mlx_layout(const Model& model) {
  if (!is_from_mlx(model.checkpoint)) return std::nullopt;
  if (!model.components.empty()) return "a pipeline's layouts are not known";
  return quant::mlx_layout_in(model.checkpoint.tensors, ModelConfig::in(model.folder.get()).get());
}

/// The metadata's `format` tells loaders whose names and layouts the tensors have.
void label_mlx_floats(const Model& model, Draft& draft) {
  if (!is_from_mlx(model.checkpoint)) return;
  const auto layout = own_mlx_layout(model);
  if (!draft.metadata) draft.metadata.emplace();
  const std::string old = std::exchange((*draft.metadata)["format"], layout ? "mlx" : "pt");
  if (layout) {
    draft.left_alone.push_back(
        {"format", fmt::format("the floats stay a model for MLX, which Transformers would not load "
                               "correctly: {}",
                               *layout)});
  } else if (old == "mlx") {
    draft.changed.push_back(
        {"format", "it is now 'pt', as the floats are what Transformers loads"});
  }
}

}  // namespace

void remove_quantization(FolderEdit& edit, const std::string& subfolder) {
  edit.change_json(path_in(subfolder, config_name), "the input's quantization is taken out of it",
                   [](EditableJson& config) {
                     erase_settings(config);
                     config.erase("quantization");
                     const auto inner = config.find("text_config");
                     if (inner != config.end() && inner->is_object()) erase_settings(*inner);
                   });
  edit.change_json(path_in(subfolder, quant::mistral_config_name),
                   "the input's quantization is taken out of it", [](EditableJson& config) {
                     erase_settings(config);
                     config.erase("quantization");
                   });
  quant::quantization_files.each([&](std::string_view name) {
    edit.remove(path_in(subfolder, name),
                "it describes the input's quantization, and is not copied");
  });
}

Checkpoint dequantize(const Checkpoint& checkpoint, std::optional<DType> dtype) {
  return map_weights(checkpoint, [&](Draft& draft) { decode_weights(draft, checkpoint, dtype); })
      .checkpoint;
}

Model dequantize_model(const Model& model, std::optional<DType> dtype) {
  Model result = derive(model, [&](Draft& draft) {
    decode_weights(draft, model.checkpoint, dtype);
    label_mlx_floats(model, draft);
  });
  if (!model.checkpoint.quantized.empty()) result = with_experts_fused_again(result);
  std::vector<std::string> decoded;
  for (const Component& component : components_of(model)) {
    const auto is_in_it = [prefix = prefix_of(component)](const QuantizedWeight& weight) {
      return weight.name.starts_with(prefix);
    };
    // The reader of pickles decodes torchao's weights by itself.
    const auto was_pickled = [prefix = prefix_of(component)](const NamedTensor& entry) {
      return entry.name.starts_with(prefix) && entry.tensor.decoder();
    };
    if (std::ranges::any_of(model.checkpoint.quantized, is_in_it) ||
        (model.format == "torch" && std::ranges::any_of(model.checkpoint.tensors, was_pickled)))
      decoded.push_back(component.name);
  }
  if (decoded.empty()) return result;
  change_history(result).is_quantized = false;
  result.folder = edited(result.folder, [decoded](FolderEdit& edit) {
    for (const std::string& subfolder : decoded) remove_quantization(edit, subfolder);
  });
  return result;
}

Model as_transformers_floats(const Model& model, std::optional<DType> dtype) {
  if (const auto layout = own_mlx_layout(model)) {
    throw make_error(ErrorCode::unsupported,
                     "the model has MLX's own names or layouts: {}. Start from the model that MLX "
                     "converted",
                     *layout)
        .in_file(history_of(model).input.name);
  }
  return dequantize_model(model, dtype);
}

}  // namespace tensorkeep
