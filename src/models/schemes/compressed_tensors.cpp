#include <algorithm>

#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "core/tensor/text_tensor.hpp"
#include "models/schemes/schemes.hpp"

namespace tensorkeep::quant {
namespace {

/// What one of the config's groups says of its weights.
struct Layout {
  unsigned bits;
  bool is_float;
  bool is_symmetric;
  Shape block;
  std::string unit;
  /// Each column names its group.
  bool is_reordered = false;
  /// One number divides the scales of all groups.
  bool has_global_scale = false;

  bool operator==(const Layout&) const = default;
};

void refuse_extras(const Settings& settings) {
  const JsonDocument& json = *settings.json;
  const auto sparsity = JsonDocument::find(*settings.values, "sparsity_config");
  const auto transforms = JsonDocument::find(*settings.values, "transform_config");
  if ((sparsity && json.text_or(*sparsity, "format", "dense") != "dense") ||
      (transforms && JsonDocument::find(*transforms, "config_groups"))) {
    fail(ErrorCode::unsupported,
         "compressed-tensors' sparse formats and transforms are not supported. Decompress it with "
         "that library");
  }
}

Layout layout_of(const JsonDocument& json, Json weights, std::size_t rank) {
  const std::string_view type = json.text_or(weights, "type", "int");
  const std::string_view strategy = json.text_or(weights, "strategy");
  Layout layout{
      static_cast<unsigned>(std::min<std::uint64_t>(json.count_or(weights, "num_bits", 8), 64)),
      type == "float", json.flag_or(weights, "symmetric", true)};
  if (strategy == "tensor" || strategy == "channel") {
    layout.block = strategy == "tensor" ? Shape(rank, whole) : row_block(rank, whole);
    layout.unit = " per " + std::string(strategy);
  } else if (strategy == "group") {
    layout.block = row_block(rank, group_size_of(json.number_or(weights, "group_size", 0)));
    if (const auto order = JsonDocument::find(weights, "actorder")) {
      const std::string name = lower_case(simdjson::minify(*order));
      layout.is_reordered = name == "true" || name == R"("group")" || name == R"("dynamic")";
    }
  } else if (strategy == "tensor_group" && layout.is_float && layout.bits == 4) {
    layout.block = row_block(rank, group_size_of(json.number_or(weights, "group_size", 0)));
    layout.has_global_scale = true;
  } else if (strategy == "block") {
    layout.block = json.shape(json.field(weights, "block_structure"), "block_structure");
    if (layout.block.size() != 2 || layout.block[0] == 0 || layout.block[1] == 0)
      json.reject("block_structure", "two sizes");
    layout.unit = fmt::format(" {}x{} blocks", layout.block[0], layout.block[1]);
    layout.block.insert(layout.block.begin(), rank - 2, 1);
  }
  if (layout.block.empty() || (type != "int" && type != "float") || layout.bits == 0 ||
      layout.bits > 8) {
    fail(ErrorCode::unsupported,
         "compressed-tensors' {} weights of {} bits with the strategy {} are not supported. "
         "Integers, FP8, MXFP8, MXFP4 and NVFP4 are, by tensor, channel, group or block",
         quote(type), layout.bits, quote(strategy));
  }
  return layout;
}

Shape stored_shape(const Tensor& sizes) {
  if (sizes.type().elements() > 8) fail_damaged("its weight_shape is no shape");
  Shape shape;
  if (sizes.dtype() == DType::i32) {
    for (const std::int32_t size : sizes.values<std::int32_t>())
      shape.push_back(static_cast<std::uint64_t>(size));
  } else {
    for (const std::int64_t size : sizes.values<std::int64_t>())
      shape.push_back(static_cast<std::uint64_t>(size));
  }
  return shape;
}

Tensor on_grid(const Tensor& tensor, std::size_t rank) {
  Shape grid = tensor.shape();
  grid.resize(std::max(grid.size(), rank), 1);
  return reinterpret(tensor, {tensor.dtype(), grid});
}

Codes take_codes(WeightBuilder& builder, const NamedTensor& entry, const Layout& layout,
                 std::size_t rank) {
  const DType dtype = entry.tensor.dtype();
  const Axes axes = block_axes(Shape(rank, 1));
  const bool is_packed = entry.name.ends_with("_packed");
  const bool is_fitting = layout.is_float ? (is_packed ? dtype == DType::u8 && layout.bits == 4
                                                       : is_float8(dtype) && layout.bits == 8)
                                          : dtype == (is_packed ? DType::i32 : DType::i8);
  if (!is_fitting)
    fail(ErrorCode::corrupt,
         "it is {}, which the config's weights are not. Get the model's own config",
         dtype_name(dtype));
  if (!is_packed) return {builder.take(".weight", axes)};
  Codes codes{
      builder.take(".weight_packed", packed(axes, rank - 1, layout.bits, dtype_bits(dtype))),
      Codes::Order::along_rows, layout.bits};
  if (layout.is_float) codes.table = e2m1_table();
  codes.bias = -static_cast<float>(1U << (layout.bits - 1));
  return codes;
}

std::string scheme_name(const Layout& layout, DType scales) {
  if (!layout.is_float) return fmt::format("compressed-tensors int{}", layout.bits);
  if (layout.bits == 4) return layout.has_global_scale ? "NVFP4" : "MXFP4";
  return scales == DType::f8_e8m0 && layout.unit.empty() ? "MXFP8" : "FP8" + layout.unit;
}

QuantizedWeight build(const Settings& settings, const TensorMap& tensors, const NamedTensor& entry,
                      const Shape& shape, const Layout& layout) {
  const std::string module(split_module(entry.name).first);
  const std::size_t rank = shape.size();
  WeightBuilder builder(tensors, module);
  const Codes codes = take_codes(builder, entry, layout, rank);
  const Axes axes = block_axes(layout.block);
  const char* scale_suffix =
      builder.find(".qscale_weight") != nullptr ? ".qscale_weight" : ".weight_scale";  // Mistral's
  const Tensor stored = as_scales(builder.take(scale_suffix, axes));
  Scaling scaling{on_grid(stored, rank), layout.block};
  if (layout.has_global_scale) {
    scaling.scales =
        with_global_scale(scaling.scales, builder.take(".weight_global_scale"), Global::divides);
  }
  if (!layout.is_symmetric || builder.find(".weight_zero_point") != nullptr) {
    const bool is_packed = builder.need(".weight_zero_point").dtype() == DType::i32;
    const Tensor zeros = on_grid(
        builder.take(".weight_zero_point", is_packed ? packed(axes, rank - 2, layout.bits) : axes),
        rank);
    scaling.zeros = is_packed ? packed_tensor({DType::f32, scaling.scales.shape()},
                                              {.words = zeros,
                                               .order = Codes::Order::down_columns,
                                               .bits = layout.bits,
                                               .bias = codes.bias})
                              : zeros;
  }
  if (layout.is_reordered) builder.need(".weight_g_idx");
  if (rank == 2) scaling.groups = builder.take_groups(".weight_g_idx", layout.block.back());
  if (builder.find(".weight_shape") != nullptr) {
    builder.take_description(".weight_shape", [](const Shape& share) {
      return text_tensor(std::string(as_text(std::as_bytes(std::span(share)))), DType::i64);
    });
  }
  const DType dtype = is_wide_float(stored.dtype()) ? stored.dtype() : settings.dtype;
  return builder.finish(module + ".weight", scheme_name(layout, stored.dtype()), {dtype, shape},
                        codes, std::move(scaling));
}

std::optional<QuantizedWeight> recognise_compressed_tensors(const Settings& settings,
                                                            const TensorMap& tensors,
                                                            const NamedTensor& entry) {
  const auto [module, leaf] = split_module(entry.name);
  const DType dtype = entry.tensor.dtype();
  refuse_extras(settings);
  if (leaf != "weight_packed" && (leaf != "weight" || (dtype != DType::i8 && !is_float8(dtype))))
    return std::nullopt;
  const WeightBuilder parts(tensors, module);
  Shape shape =
      dtype == DType::i32 ? stored_shape(parts.need(".weight_shape")) : entry.tensor.shape();
  if (shape.size() < 2)
    fail(ErrorCode::unsupported, "its shape is {}, and only matrices are supported",
         format_shape(shape));
  if (dtype == DType::u8) shape.back() = checked_mul<std::uint64_t>(shape.back(), 2);

  // Groups choose modules by class, which a file does not record. The shapes tell instead.
  const JsonDocument& json = *settings.json;
  std::optional<std::pair<Layout, QuantizedWeight>> found;
  Error fault(ErrorCode::corrupt, "no group of the config has weights. Get the model's own config");
  for (const auto group :
       json.object(json.field(*settings.values, "config_groups"), "config_groups")) {
    const auto weights = JsonDocument::find(group.value, "weights");
    if (!weights) continue;
    std::optional<std::pair<Layout, QuantizedWeight>> fitting;
    try {
      const Layout layout = layout_of(json, *weights, shape.size());
      fitting = {layout, build(settings, tensors, entry, shape, layout)};
    } catch (const Error& error) {
      fault = error;
      continue;
    }
    const auto effect = [&](const Layout& layout) {
      Shape block = layout.block;
      for (std::size_t d = 0; d < block.size(); ++d) block[d] = std::min(block[d], shape[d]);
      return std::pair(layout.bits, block);
    };
    if (found && effect(found->first) != effect(fitting->first))
      fail(
          ErrorCode::unsupported,
          "several groups of the config fit it, and differ. Decompress it with compressed-tensors");
    if (!found) found = std::move(fitting);
  }
  if (!found) throw std::move(fault);
  return std::move(found->second);
}

void check_compressed_tensors(const Settings& settings) {
  constexpr std::string_view scheme = "compressed-tensors";
  constexpr Words formats =
      "format=int-quantized format=float-quantized format=naive-quantized format=pack-quantized "
      "format=mxfp4-pack-quantized format=mxfp8-quantized format=mixed-precision format=dense "
      "format=fakequant format=nvfp4-pack-quantized";
  check_keys(*settings.values,
             {module_keys, formats,
              "config_groups ignore quantization_status sparsity_config transform_config version "
              "global_compression_ratio kv_cache_scheme run_compressed dequantize "
              "use_optimized_inference provider attention_input_activations"},
             scheme);
  const auto groups = JsonDocument::find(*settings.values, "config_groups");
  if (!groups) return;
  for (const auto group : settings.json->object(*groups, "config_groups")) {
    check_keys(group.value, {formats, "weights targets input_activations output_activations"},
               scheme);
    if (const auto weights = JsonDocument::find(group.value, "weights")) {
      check_keys(*weights,
                 {"num_bits type symmetric strategy group_size block_structure actorder "
                  "dynamic=false scale_dtype zp_dtype observer observer_kwargs"},
                 scheme);
    }
  }
}

constexpr std::array compressed_tensors_writers{&fp8_writer, &mxfp4_writer, &nvfp4_writer};

}  // namespace

constexpr Scheme compressed_tensors_scheme{
    "compressed-tensors",
    recognise_compressed_tensors,
    check_compressed_tensors,
    "weight_zero_point weight_global_scale input_zero_point input_global_scale",
    false,
    compressed_tensors_writers};

}  // namespace tensorkeep::quant
