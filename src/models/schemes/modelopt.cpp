#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "models/schemes/schemes.hpp"
#include "tensorkeep/transform.hpp"

// What NVIDIA's Model Optimizer exports. One model may mix its formats, so a weight's own tensors
// say which it has, and the settings only that there are no others.
namespace tensorkeep::quant {
namespace {

/// One weight, with its outputs first.
class ModelOptWeight {
 public:
  ModelOptWeight(const Settings& settings, const TensorMap& tensors, const NamedTensor& entry)
      : settings_(settings),
        entry_(entry),
        module_(split_module(entry.name).first),
        own_(entry.name.substr(module_.size())),
        is_fused_(entry.tensor.shape().size() == 3),
        scale_(is_fused_ ? own_ + "_weight_scale" : own_ + "_scale"),
        builder_(tensors, module_) {}

  /// NVFP4 or MXFP4.
  QuantizedWeight four_bits() {
    const std::size_t rank = entry_.tensor.shape().size();
    const bool is_mx = builder_.need(scale_).dtype() == DType::u8;
    const Tensor codes = take_turned(own_, packed(block_axes(Shape(rank, 1)), rank - 1, 4, 8));
    Shape shape = codes.shape();
    shape.back() = checked_mul<std::uint64_t>(shape.back(), 2);
    const Shape block = row_block(rank, group_size(is_mx ? 32 : 16));
    Tensor scales = as_scales(take_turned(scale_, block_axes(block)));
    if (!is_mx)
      scales = with_global_scale(scales, builder_.take(scale_ + "_2"), Global::multiplies);
    QuantizedWeight weight =
        finish(is_mx ? "MXFP4" : "NVFP4", shape, {codes, Codes::Order::along_rows, 4, e2m1_table()},
               {scales, block});
    return is_fused_ ? transposed(std::move(weight)) : weight;
  }

  QuantizedWeight eight_bits() {
    const Shape& shape = entry_.tensor.shape();
    const Tensor scales = as_scales(builder_.need(scale_));
    const Tensor codes = builder_.take(own_, block_axes(Shape(shape.size(), 1)));
    std::string scheme = "FP8 per tensor";
    Shape block(shape.size(), whole);
    Shape grid = scales.shape();
    if (scales.dtype() != DType::f8_e8m0 && scales.type().elements() == 1) {
      grid = Shape(shape.size(), 1);
    } else if (is_fused_) {
      fail(ErrorCode::unsupported,
           "ModelOpt's fused FP8 experts are read only with one scale, and these have {}. Use the "
           "library that made the model",
           format_shape(grid));
    } else if (scales.dtype() == DType::f8_e8m0) {
      scheme = "MXFP8";
      block = {1, group_size(32)};
    } else if (grid.size() == 1 || grid == Shape{shape[0], 1}) {
      scheme = "FP8 per channel";
      block = {1, whole};
      grid.resize(2, 1);
    } else {
      block = Shape(2, group_size(128));
      scheme = fmt::format("FP8 {}x{} blocks", block[0], block[1]);
      if (grid.size() == 4 && grid[1] == 1 && grid[3] == 1) grid = {grid[0], grid[2]};
    }
    Axes axes = block_axes(block);
    if (scales.shape().size() == 4 && axes[1]) axes[1]->dimension = 2;
    builder_.take(scale_, std::move(axes));
    return finish(scheme, shape, {codes}, {reinterpret(scales, {scales.dtype(), grid}), block});
  }

 private:
  /// The fused experts of Llama 4 and gpt-oss are packed by rows, and then stored transposed.
  Tensor take_turned(const std::string& suffix, Axes axes) {
    if (!is_fused_) return builder_.take(suffix, std::move(axes));
    for (auto& axis : axes) {
      if (axis && axis->dimension > 0) axis->dimension = 3 - axis->dimension;
    }
    return transpose(builder_.take(suffix, std::move(axes)));
  }

  std::uint64_t group_size(double usual) const {
    // In a mixed model, the layers that are listed have the usual sizes: `check_modelopt` says so.
    if (settings_.members.contains("quantized_layers")) return group_size_of(usual);
    return group_size_of(settings_.json->number_or(*settings_.values, "group_size", usual));
  }

  QuantizedWeight finish(const std::string& scheme, const Shape& shape, Codes codes,
                         Scaling scaling) {
    if (const std::string inputs = own_ + "_input_scale"; builder_.find(inputs) != nullptr)
      builder_.take(inputs);
    return builder_.finish(entry_.name, scheme, {settings_.dtype, shape}, std::move(codes),
                           std::move(scaling));
  }

  const Settings& settings_;
  const NamedTensor& entry_;
  std::string module_;
  /// How the names of the codes and of the scales end.
  std::string own_;
  bool is_fused_;
  std::string scale_;
  WeightBuilder builder_;
};

std::optional<QuantizedWeight> recognise_modelopt(const Settings& settings,
                                                  const TensorMap& tensors,
                                                  const NamedTensor& entry) {
  const std::string_view leaf = split_module(entry.name).second;
  const std::size_t rank = entry.tensor.shape().size();
  if (!(leaf == "weight" && rank == 2) && !(leaf.ends_with("_proj") && rank == 3))
    return std::nullopt;
  if (entry.tensor.dtype() == DType::u8)
    return ModelOptWeight(settings, tensors, entry).four_bits();
  if (is_float8(entry.tensor.dtype())) return ModelOptWeight(settings, tensors, entry).eight_bits();
  return std::nullopt;
}

struct Algorithms {
  Words keys;
  /// In a mixed model.
  Words group_size;
};

// The others have integers, scales for their inputs, low-rank corrections or ggml's blocks.
constexpr auto modelopt_algorithms = std::to_array<Algorithms>({
    {"quant_algo=nvfp4 quant_algo=w4a16_nvfp4 quant_algo=w4a8_nvfp4_fp8", "group_size=16"},
    {"quant_algo=mxfp8 quant_algo=mxfp4 quant_algo=w4a16_mxfp4 quant_algo=w4a8_mxfp4_fp8",
     "group_size=32"},
    {"quant_algo=fp8_pb_wo", "group_size=128"},
    {"quant_algo=fp8 quant_algo=fp8_per_channel_per_token", "group_size"},
});

Algorithms algorithm_of(const JsonDocument& json, Json layer) {
  const std::string_view name = json.text_or(layer, "quant_algo");
  for (const Algorithms& each : modelopt_algorithms) {
    if (each.keys.contains("quant_algo=" + lower_case(name))) return each;
  }
  fail(
      ErrorCode::unsupported,
      "ModelOpt's quant_algo {} is not supported. Its FP8, MXFP8, NVFP4 and MXFP4 are, with no AWQ "
      "or SVD. Use the library that made the model",
      quote(name));
}

void check_modelopt(const Settings& settings) {
  constexpr Words plain = "has_zero_point=false pre_quant_scale=false";
  const JsonDocument& json = *settings.json;
  if (const auto layers = JsonDocument::find(*settings.values, "quantized_layers")) {
    for (const auto layer : json.object(*layers, "quantized_layers")) {
      const Algorithms own = algorithm_of(json, layer.value);
      check_keys(layer.value, {own.keys, own.group_size, plain}, "ModelOpt");
    }
  } else {
    algorithm_of(json, *settings.values);
  }
  // The groups repeat the algorithms, in the words of compressed-tensors.
  check_keys(*settings.values,
             {module_keys, plain,
              "quant_algo quantized_layers group_size config_groups ignore exclude_modules "
              "producer quant_library kv_cache_quant_algo kv_cache_scheme "
              "kv_cache_quantized_layers kv_cache_schema_version kv_cache_deployment_supported"},
             "ModelOpt");
}

}  // namespace

constexpr Scheme modelopt_scheme{"modelopt", recognise_modelopt, check_modelopt};

}  // namespace tensorkeep::quant
