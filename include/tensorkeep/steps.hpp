#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorkeep/model.hpp"

// Each step takes a model and gives a model, lazily. Scales, tied names, marks and the config
// follow the weights. docs/models.md has the rules.
namespace tensorkeep {

struct SelectOptions {
  /// Keeps the names below this one, without it.
  std::string root;
  /// Globs of whole names, after the root is dropped. With no `include`, everything is included.
  std::vector<std::string> include;
  std::vector<std::string> exclude;
};

/// Throws if the root or an `include` matches nothing, or if nothing is left.
Model select(const Model& model, const SelectOptions& options);

/// Replaces each `from` in a name. A leading `^` or a trailing `$` ties it to that end. `{}` in
/// `from` matches a number, which the next `{}` in `to` stands for. docs/editing.md has the
/// other forms.
struct Renaming {
  std::string from;
  std::string to;
};

/// Applies the rules in order. Throws if two tensors would get one name.
Model rename(const Model& model, const std::vector<Renaming>& rules);

/// Gives each tensor the name that `new_name` returns, or leaves it out if there is none. It is
/// called only during this call, on this thread.
Model rename_with(const Model& model,
                  const std::function<std::optional<std::string>(const std::string&)>& new_name);

/// Merges an adapter into the model that it was trained on, after dequantizing that. Sums are in
/// F32, and are rounded once, however many adapters and casts follow. Throws unless every tensor of
/// the adapter has its place. docs/adapters.md lists the kinds.
Model apply_adapter(const Model& base, const Model& adapter, double scale = 1);

enum class MergeMethod : std::uint8_t {
  /// A weighted sum.
  sum,
  /// Spherical interpolation between two models, tensor by tensor.
  slerp,
};

struct MergeOptions {
  /// One for each model. By default they are equal, and add up to 1.
  std::vector<double> weights;
  MergeMethod method = MergeMethod::sum;
};

/// Combines models with the same names and shapes, after dequantizing them. Dtypes, integers,
/// metadata and other files are those of the first.
Model merge_models(const std::vector<Model>& models, const MergeOptions& options = {});

enum class Tied : std::uint8_t {
  /// Each name gets a copy.
  keep,
  /// Only the first name is stored, and the metadata maps the others to it.
  drop,
};

/// Does what `Tied::drop` says.
Model drop_tied(const Model& model);

struct DTypeRule {
  /// A glob of whole names, or what they lie below, such as the component "vae".
  std::string pattern;
  DType dtype = DType::f32;
  /// For GGUF: a type of blocks, such as "Q6_K", in the place of `dtype`.
  std::string gguf_type = {};
};

struct CastOptions {
  /// For the floats that no rule matches. If empty, they stay as they are.
  std::optional<DType> dtype;
  /// The first rule that matches a weight decides.
  std::vector<DTypeRule> dtype_for;
};

/// Casts what `cast` does in a checkpoint, and counts the values that are lost.
Model cast_model(const Model& model, const CastOptions& options);

/// Puts each quantized weight's floats in the place of its parts. With no `dtype` they have their
/// own, and a later cast still rounds only once. Throws the checkpoint's `quantization_fault`.
Model dequantize_model(const Model& model, std::optional<DType> dtype = std::nullopt);

struct QuantizeOptions {
  /// Globs of weights to leave alone. Each must match something.
  std::vector<std::string> keep_float;
  /// Weights that are cast instead.
  std::vector<DTypeRule> dtype_for;
  /// Globs of the weights to quantize, in the place of the architecture's linear layers. Each must
  /// match something. Not for GGUF.
  std::vector<std::string> quantize_only = {};
  /// For GGUF: the path or URL of an importance matrix from `llama-imatrix`.
  std::string imatrix = {};
};

/// Quantizes the linear layers, after dequantizing. `scheme` is such as "fp8" or "nvfp4";
/// docs/quantization.md lists them.
Model quantize(const Model& model, std::string_view scheme, const QuantizeOptions& options = {});

/// The model as llama.cpp wants it, with its config and tokenizer inside, to be saved under a name
/// that ends in ".gguf". `type` is such as "Q4_K_M" or "F16". If it is empty, the model keeps its
/// own float type, and a GGUF model all its types.
Model to_gguf(const Model& model, std::string_view type = {}, const QuantizeOptions& options = {});

/// An adapter as llama.cpp's `--lora` wants it, to be saved under a name that ends in ".gguf".
/// `base` has the config of the model that it was trained on. `type` is as for `to_gguf`.
Model adapter_to_gguf(const Model& adapter, const Folder& base, std::string_view type = {},
                      double scale = 1);

/// A GGUF model as Transformers wants it: floats under its names, with a config and a tokenizer.
Model from_gguf(const Model& model);

/// Gives the weights of ONNX, Keras, TensorFlow and Flax the names and the orientation of PyTorch's
/// modules. What it cannot place stays as it is stored, with a warning. It goes by the stored
/// names, so it throws after a step that changed them. docs/torch-layout.md has the rules.
Model to_torch_layout(const Model& model);

// These are templates so that a braced argument still means a checkpoint.

template <std::same_as<Model> AModel>
Model cast(const AModel& model, DType dtype) {
  return cast_model(model, {dtype, {}});
}

template <std::same_as<Model> AModel>
Model dequantize(const AModel& model, std::optional<DType> dtype = std::nullopt) {
  return dequantize_model(model, dtype);
}

}  // namespace tensorkeep
