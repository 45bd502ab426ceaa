#include "models/schemes/recognise.hpp"

#include <fmt/ranges.h>

#include <map>
#include <set>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "models/architectures/linear_layers.hpp"
#include "models/schemes/marks.hpp"
#include "models/schemes/scales.hpp"
#include "models/schemes/schemes.hpp"

namespace tensorkeep {
namespace {

using quant::Scheme;
using quant::schemes;
using quant::Settings;

const Scheme& scheme_of(const Settings& settings) {
  const auto* found = std::ranges::find(schemes, settings.method, &Scheme::method);
  if (found != schemes.end()) return **found;
  std::vector<std::string_view> known;
  known.reserve(schemes.size());
  for (const Scheme* scheme : schemes) known.push_back(scheme->method);
  fail(ErrorCode::unsupported, "its scheme of quantization, {}, is not supported. These are: {}",
       quote(settings.method), fmt::join(known, ", "));
}

void check_settings(const Scheme& scheme, const Settings& settings) {
  scheme.check(settings);
  if (JsonDocument::find(settings.json->root(), "spinquant_config")) {
    fail(ErrorCode::unsupported,
         "the config has a spinquant_config, whose rotations a float model cannot do without. Use "
         "the library that made the model");
  }
}

/// Throws if a tensor that no scheme took lies beside the codes of a weight. It may be a second
/// scale, or a correction.
void check_is_no_part(const std::string& name,
                      const std::map<std::string_view, const QuantizedWeight*>& modules) {
  auto [module, leaf] = split_module(name);
  const bool is_below_weight = split_module(module).second == "weight";
  if (is_below_weight) module = split_module(module).first;
  const auto found = modules.find(module);
  if (found == modules.end() || leaf.ends_with("bias") || leaf == "_extra_state" ||
      quant::is_mark(name))
    return;
  // Fused experts, and a weight at the top, share their module with other parameters.
  const std::string& weight = found->second->name;
  const bool owns_module = !module.empty() && split_module(weight).second == "weight";
  if (!owns_module && !name.starts_with(weight + "_") && !name.starts_with(weight + ".")) return;
  throw make_error(
      ErrorCode::unsupported,
      "it lies beside the {} weight {}, and is no known part of that scheme, so it may "
      "change the weight's values. Use the library that made the model",
      found->second->scheme, quote(weight))
      .in_tensor(name);
}

/// What is left must not pass for a float weight.
void check_rest(const Checkpoint& checkpoint, const Settings& settings, bool is_marked) {
  std::set<std::string_view> parts;
  std::map<std::string_view, const QuantizedWeight*> modules;
  for (const QuantizedWeight& weight : checkpoint.quantized) {
    parts.insert(weight.parts.begin(), weight.parts.end());
    modules.emplace(split_module(weight.name).first, &weight);
  }
  const bool has_scaled_fp8 = std::ranges::any_of(checkpoint.quantized, [](const auto& weight) {
    return weight.scheme.starts_with("FP8") || weight.scheme == "MXFP8";
  });
  for (const NamedTensor& entry : checkpoint.tensors) {
    if (parts.contains(entry.name)) continue;
    const std::string_view leaf = split_module(entry.name).second;
    if (settings.method == "awq" && leaf == "scales") {
      throw Error(ErrorCode::unsupported,
                  "it is an AWQ scale of activations, which a float model has no place for and "
                  "cannot do without. Use the library that made it")
          .in_tensor(entry.name);
    }
    check_is_no_part(entry.name, modules);
    if (!quant::may_be_codes(entry.tensor.dtype())) continue;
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
    // ComfyUI takes a missing scale for 1.
    if (is_matrix && has_scaled_fp8 && !is_marked && is_float8(entry.tensor.dtype())) {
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

/// Shapes cannot tell whether the weights there are the old ones or the new, so nor how to read
/// them.
void refuse_half_replaced(const Folder& folder) {
  const std::string set_aside = std::string(config_name) + set_aside_ending;
  if (!folder.open_if_there(set_aside) || folder.open_if_there(config_name)) return;
  fail(ErrorCode::corrupt,
       "a save into its folder was interrupted, and left {} and no {}. Run that save again",
       set_aside, config_name);
}

void find_weights(Checkpoint& checkpoint, const Folder* folder) {
  // A file with marks describes itself, whatever config lies beside it.
  auto marks = quant::read_marks(checkpoint);
  const bool is_marked = marks.has_value();
  Settings settings = quant::read_settings(is_marked ? nullptr : folder);
  settings.marked_formats = std::move(marks);
  if (checkpoint.metadata) settings.metadata = &*checkpoint.metadata;
  const Scheme* scheme = settings.values ? &scheme_of(settings) : nullptr;
  std::optional<Error> fault;
  try {
    for (const NamedTensor& entry : checkpoint.tensors) {
      if (auto weight = quant::recognise_weight(settings, checkpoint.tensors, entry))
        checkpoint.quantized.push_back(std::move(*weight));
    }
    check_rest(checkpoint, settings, is_marked);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::cancelled) throw;
    fault = error;
  }
  if (!is_marked && !settings.values && folder != nullptr &&
      (fault || !checkpoint.quantized.empty())) {
    std::vector<QuantizedWeight> found = std::exchange(checkpoint.quantized, {});
    refuse_half_replaced(*folder);
    checkpoint.quantized = std::move(found);
  }
  // An unknown setting explains parts that do not fit, and puts every weight in doubt.
  if (scheme != nullptr && (!fault || fault->code() != ErrorCode::unsupported)) {
    std::vector<QuantizedWeight> found = std::exchange(checkpoint.quantized, {});
    check_settings(*scheme, settings);
    checkpoint.quantized = std::move(found);
  }
  if (fault) throw std::move(*fault);
}

}  // namespace

std::optional<QuantizedWeight> quant::recognise_weight(const Settings& settings,
                                                       const TensorMap& tensors,
                                                       const NamedTensor& entry) {
  if (settings.marked_formats) {
    auto weight =
        with_tensor(entry.name, [&] { return recognise_comfy_blocks(settings, tensors, entry); });
    if (weight) return weight;
  }
  for (const Scheme* scheme : schemes) {
    if (settings.values ? scheme->method != settings.method : !scheme->is_evident) continue;
    auto weight =
        with_tensor(entry.name, [&] { return scheme->recognise(settings, tensors, entry); });
    if (!weight) continue;
    // The schemes of fused experts know their own orientation.
    const bool is_transposed = weight->type.shape.size() == 2 &&
                               has_inputs_first(settings.model_type, weight->name) &&
                               scheme != &mlx_scheme && scheme != &torchao_scheme;
    return is_transposed ? transposed(std::move(*weight)) : std::move(*weight);
  }
  return std::nullopt;
}

void recognise_quantized(Checkpoint& checkpoint, const Folder* folder) {
  const auto has_codes = [](const NamedTensor& entry) {
    return quant::may_be_codes(entry.tensor.dtype());
  };
  if (std::ranges::none_of(checkpoint.tensors, has_codes)) return;
  try {
    find_weights(checkpoint, folder);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::cancelled) throw;
    checkpoint.quantization_fault = error;
  }
}

}  // namespace tensorkeep
