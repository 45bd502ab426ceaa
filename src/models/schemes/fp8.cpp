#include <bit>

#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "models/schemes/schemes.hpp"
#include "tensorkeep/transform.hpp"

// FP8 with scales, as Transformers, vLLM, GPTQModel, Mistral and ComfyUI store it.
namespace tensorkeep::quant {
namespace {

std::optional<Shape> configured_block(const Settings& settings, std::size_t rank) {
  if (!settings.values) return std::nullopt;
  const JsonDocument& json = *settings.json;
  Shape block;
  if (const auto given = JsonDocument::find(*settings.values, "weight_block_size")) {
    block = json.shape(*given, "weight_block_size");
  } else if (json.text_or(*settings.values, "qscheme_weight") == "BLOCK") {
    for (const char* key : {"block_size_out", "block_size_in"})
      block.push_back(json.count(json.field(*settings.values, key), key));
  } else if (settings.method == "mxfp8") {
    block = {1, 32};
  } else {
    return std::nullopt;
  }
  if (block.size() != 2 || block[0] == 0 || block[1] == 0)
    json.reject("weight_block_size", "two sizes");
  block.insert(block.begin(), rank - 2, 1);
  return block;
}

/// The block that `count` scales along `size` values can only stand for; empty if it is open.
std::optional<std::uint64_t> evident_block(std::uint64_t size, std::uint64_t count) {
  constexpr std::uint64_t usual = 128;
  if (count == 0) return std::nullopt;
  if (size % count == 0 && std::has_single_bit(size / count)) return size / count;
  // A short last block is certain only where no other size would leave none.
  if (size % count != 0 && divide_up(size, usual) == count) return usual;
  return std::nullopt;
}

/// For a weight whose block no config gives. With `is_exact`, its last blocks are known to be
/// whole.
Shape block_from_shapes(const Settings& settings, const Shape& shape, const Shape& grid,
                        bool is_exact) {
  Shape block;
  for (std::size_t d = 0; d < shape.size(); ++d) {
    std::optional<std::uint64_t> size;
    if (grid[d] == 1) {
      size = whole;
    } else if (grid[d] == shape[d] && d + 1 < shape.size()) {
      size = 1;
    } else if (is_exact && grid[d] > 0 && shape[d] % grid[d] == 0) {
      size = shape[d] / grid[d];
    } else if (!settings.values) {
      size = evident_block(shape[d], grid[d]);
    }
    if (!size) {
      fail(ErrorCode::not_found,
           "its scales {} are for blocks, and no config.json beside it gives their "
           "weight_block_size. Open the model's whole folder",
           format_shape(grid));
    }
    block.push_back(*size);
  }
  return block;
}

/// GPTQModel divides by `weight_scale_inv`, and the others multiply by a tensor of that name.
bool is_divisor(const Settings& settings, const Tensor& scales) {
  if (settings.values) {
    return settings.members.contains("weight_scale_semantics") ||
           settings.members.contains("weight_scale_method");
  }
  if (!is_wide_float(scales.dtype()) || scales.bytes() == 0) return false;
  if (!settings.has_large_scales) {
    // A multiplier is a weight's largest value over 448, and a divisor is the inverse of that.
    constexpr float largest_multiplier = 16;
    std::vector<float> first(std::min<std::uint64_t>(scales.type().elements(), 64));
    cast(scales, DType::f32).read_bytes(0, std::as_writable_bytes(std::span(first)));
    settings.has_large_scales = std::ranges::max(first) > largest_multiplier;
  }
  // Only GPTQModel stores a vector under this name.
  const bool is_vector = scales.shape().size() == 1 && scales.type().elements() > 1;
  if (!*settings.has_large_scales || is_vector) return *settings.has_large_scales;
  fail(ErrorCode::not_found,
       "its weight_scale_inv is so large that it may be a divisor, as GPTQModel stores it, and no "
       "config.json beside it says so. Open the model's whole folder");
}

std::string unit_of(const Shape& block) {
  const std::uint64_t rows = block[block.size() - 2];
  if (block.back() == whole && (rows == whole || rows == 1))
    return rows == whole ? "per tensor" : "per channel";
  return rows == whole || block.back() == whole ? "blocks"
                                                : fmt::format("{}x{} blocks", rows, block.back());
}

std::optional<QuantizedWeight> recognise_fp8(const Settings& settings, const TensorMap& tensors,
                                             const NamedTensor& entry) {
  const Shape& shape = entry.tensor.shape();
  const auto [module, leaf] = split_module(entry.name);
  if (!is_float8(entry.tensor.dtype()) || shape.size() < 2 ||
      leaf.find("scale") != std::string_view::npos)
    return std::nullopt;

  WeightBuilder builder(tensors, module);
  const std::string own = entry.name.substr(module.size());
  std::vector<std::string> suffixes{own + "_scale_inv", own + "_scale"};
  if (leaf == "weight")
    suffixes.insert(suffixes.end(), {".scale_weight", ".scale", ".qscale_weight"});
  const auto suffix = std::ranges::find_if(
      suffixes, [&](const std::string& each) { return builder.find(each) != nullptr; });
  // With no config, it is a weight that was only cast.
  if (suffix == suffixes.end() && !settings.values) return std::nullopt;
  const std::string& scale_suffix = suffix == suffixes.end() ? suffixes.front() : *suffix;
  const Tensor scales = as_scales(builder.need(scale_suffix));
  const bool divides = scale_suffix.ends_with("_inv") && is_divisor(settings, scales);

  Shape grid = scales.shape();
  grid.resize(std::max(grid.size(), shape.size()), 1);
  // GPTQModel's modules may each have a block of their own, which is always whole.
  std::optional<Shape> block = configured_block(settings, shape.size());
  if (!block || divides || scales.shape().size() < shape.size())
    block = block_from_shapes(settings, shape, grid, divides);

  const Tensor codes = builder.take(own, block_axes(Shape(shape.size(), 1)));
  builder.take(scale_suffix, block_axes(*block));
  if (const std::string fused = own + "_activation_scale"; builder.find(fused) != nullptr)
    builder.take(fused);
  const bool is_mx = scales.dtype() == DType::f8_e8m0 && *block == row_block(shape.size(), 32);
  return builder.finish(
      entry.name, is_mx ? "MXFP8" : "FP8 " + unit_of(*block), {settings.dtype, shape}, {codes},
      {.scales = reinterpret(scales, {scales.dtype(), grid}), .block = *block, .divides = divides});
}

void check_fp8(const Settings& settings) {
  constexpr Words own_keys =
      "weight_block_size activation_scheme fmt scale_fmt=float scale_fmt=ue8m0 expert_dtype=fp8 "
      "dequantize weight_per_tensor act_per_tensor is_checkpoint_fp8_serialized kv_cache_scheme";
  constexpr Words gptqmodel_keys =
      "weight_scale_semantics=inverse weight_scale_method=row weight_scale_method=tensor "
      "weight_scale_method=block method=fp8 format checkpoint_format bits=8 group_size "
      "desc_act=false pack_dtype lm_head meta dynamic smooth smoother";
  check_keys(*settings.values,
             {module_keys, own_keys, gptqmodel_keys, auto_round_keys, "data_type"}, "FP8");
  if (const auto dynamic = JsonDocument::find(*settings.values, "dynamic")) {
    for (const auto entry : settings.json->object(*dynamic, "dynamic"))
      check_keys(entry.value, {gptqmodel_keys, "fmt weight_block_size"}, "FP8");
  }
}

void check_fbgemm(const Settings& settings) {
  check_keys(*settings.values, {module_keys, "activation_scale_ub"}, "FBGEMM");
}

void check_mistral(const Settings& settings) {
  check_keys(
      *settings.values,
      {"qformat_weight=fp8_e4m3 qscheme_weight=tensor qscheme_weight=channel "
       "qscheme_weight=block block_size_out block_size_in use_ue8m0_for_qscales qscheme_act"},
      "Mistral");
}

constexpr std::array fp8_writers{&fp8_block_writer, &fp8_comfy_writer};

}  // namespace

constexpr Scheme fp8_scheme{"fp8", recognise_fp8, check_fp8, "qscale_weight qscale_act",
                            true,  fp8_writers};
constexpr Scheme fbgemm_scheme{"fbgemm_fp8", recognise_fp8, check_fbgemm};
constexpr Scheme mxfp8_scheme{"mxfp8", recognise_fp8, check_fp8};
constexpr Scheme mistral_scheme{"mistral", recognise_fp8, check_mistral};

}  // namespace tensorkeep::quant
