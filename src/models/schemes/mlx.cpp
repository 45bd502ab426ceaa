#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "models/schemes/schemes.hpp"

namespace tensorkeep::quant {
namespace {

std::optional<QuantizedWeight> recognise_mlx(const Settings& settings, const TensorMap& tensors,
                                             const NamedTensor& entry) {
  const auto [module, leaf] = split_module(entry.name);
  if (leaf != "weight" || entry.tensor.dtype() != DType::u32 || entry.tensor.shape().empty())
    return std::nullopt;
  const JsonDocument& json = *settings.json;
  const auto own = settings.members.find(module);
  const bool has_own = own != settings.members.end() && own->second.is_object();
  const Json values = has_own ? own->second : *settings.values;
  const std::string_view mode = json.text_or(values, "mode", "affine");
  const std::uint64_t width = json.count(json.field(values, "bits"), "bits");
  const bool is_affine = mode == "affine" && width >= 2 && width <= 8;
  if (!is_affine && !Words("mxfp4=4 nvfp4=4 mxfp8=8").contains(fmt::format("{}={}", mode, width))) {
    fail(ErrorCode::unsupported,
         "it is in MLX's mode {} with {} bits, and only affine, mxfp4, nvfp4 and mxfp8 are "
         "supported",
         quote(mode), width);
  }
  const auto bits = static_cast<unsigned>(width);
  Shape shape = entry.tensor.shape();
  shape.back() = checked_mul<std::uint64_t>(shape.back(), 32) / bits;
  const Shape block =
      row_block(shape.size(), group_size_of(json.number_or(values, "group_size", 0)));

  WeightBuilder builder(tensors, module);
  Codes codes{
      builder.take(".weight", packed(block_axes(Shape(shape.size(), 1)), shape.size() - 1, bits)),
      Codes::Order::along_rows, bits};
  Scaling scaling{as_scales(builder.take(".scales", block_axes(block))), block};
  if (mode == "mxfp8") {
    return builder.finish(entry.name, "MLX MXFP8", {DType::bf16, shape},
                          {reinterpret(codes.words, {DType::f8_e4m3, shape})}, scaling);
  }
  if (!is_affine) {
    codes.table = e2m1_table();
    const bool is_mx = mode == "mxfp4";
    if (!is_mx)
      scaling.scales = reinterpret(scaling.scales, {DType::f8_e4m3, scaling.scales.shape()});
    return builder.finish(entry.name, is_mx ? "MLX MXFP4" : "MLX NVFP4", {DType::bf16, shape},
                          codes, scaling);
  }
  scaling.biases = builder.take(".biases", block_axes(block));
  scaling.product = scaling.scales.dtype();
  return builder.finish(entry.name, fmt::format("MLX affine {}-bit", bits),
                        {scaling.product, shape}, codes, scaling);
}

void check_mlx(const Settings& settings) {
  constexpr Words keys = "bits group_size mode global_scale=false";
  for (const auto& [key, value] : settings.members) {
    // Any other key names a module, with its own settings or with whether it is quantized.
    check_keys(value, {keys}, "MLX");
    if (value.is_object() || value.is_bool() || is_unset(value) || keys.contains(key) ||
        key == "quant_method")
      continue;
    fail(ErrorCode::unsupported,
         "the MLX setting {} is not supported, and may change the weights' values. Use the library "
         "that made the model or, if the setting is harmless, remove it",
         quote(key));
  }
}

}  // namespace

constexpr Scheme mlx_scheme{"mlx", recognise_mlx, check_mlx};

}  // namespace tensorkeep::quant
