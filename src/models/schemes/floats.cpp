#include <algorithm>
#include <array>

#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "models/schemes/schemes.hpp"

// FP8 and MXFP4, as Transformers and vLLM store them.
namespace tensorkeep::quant {
namespace {

std::optional<Shape> configured_block(const Settings& settings, std::size_t rank) {
  const auto given =
      settings.values ? JsonDocument::find(*settings.values, "weight_block_size") : std::nullopt;
  if (!given) return std::nullopt;
  Shape block = settings.json->shape(*given, "weight_block_size");
  if (block.size() != 2 || block[0] == 0 || block[1] == 0)
    settings.json->reject("weight_block_size", "two sizes");
  block.insert(block.begin(), rank - 2, 1);
  return block;
}

}  // namespace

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
  if (leaf == "weight") suffixes.insert(suffixes.end(), {".scale_weight", ".scale"});
  const auto suffix = std::ranges::find_if(
      suffixes, [&](const std::string& each) { return builder.find(each) != nullptr; });
  // With no config, it is a weight that was only cast.
  if (suffix == suffixes.end() && !settings.values) return std::nullopt;
  const std::string& scale_suffix = suffix == suffixes.end() ? suffixes.front() : *suffix;

  const Tensor scales = as_scales(builder.need(scale_suffix));
  Shape grid = scales.shape();
  grid.resize(std::max(grid.size(), shape.size()), 1);
  std::optional<Shape> block = configured_block(settings, shape.size());
  std::string unit =
      block ? fmt::format("{}x{} blocks", (*block)[shape.size() - 2], block->back()) : "";
  if (!block || scales.shape().size() < shape.size()) {
    block.emplace();
    for (std::size_t d = 0; d < shape.size(); ++d) {
      if (grid[d] != 1 && (grid[d] != shape[d] || d + 1 == shape.size())) {
        fail(ErrorCode::not_found,
             "its scales {} are for blocks, and no config.json beside it gives their "
             "weight_block_size. Open the model's whole folder",
             format_shape(scales.shape()));
      }
      block->push_back(grid[d] == 1 ? whole : 1);
    }
    unit = (*block)[shape.size() - 2] == whole ? "per tensor" : "per channel";
  }
  const Tensor codes = builder.take(own, block_axes(Shape(shape.size(), 1)));
  builder.take(scale_suffix, block_axes(*block));
  return builder.finish(entry.name, "FP8 " + unit, {settings.dtype, shape}, {codes},
                        {reinterpret(scales, {scales.dtype(), grid}), *block});
}

std::optional<QuantizedWeight> recognise_mxfp4(const Settings& settings, const TensorMap& tensors,
                                               const NamedTensor& entry) {
  constexpr std::uint64_t group = 32;
  constexpr std::string_view ending = "blocks";
  Shape bytes = entry.tensor.shape();
  const bool has_underscore = entry.name.ends_with("_blocks");
  if (!(has_underscore || entry.name.ends_with(".blocks")) || entry.tensor.dtype() != DType::u8 ||
      bytes.size() < 3 || bytes.back() != group / 2)
    return std::nullopt;
  bytes.pop_back();
  Shape shape = bytes;
  bytes.back() *= group / 2;
  shape.back() *= group;
  const std::string stem = entry.name.substr(0, entry.name.size() - ending.size());
  WeightBuilder builder(tensors, stem);
  const Shape block = row_block(shape.size(), group);
  const Tensor codes = reinterpret(builder.take(ending, block_axes(block)), {DType::u8, bytes});
  const Tensor scales = as_scales(builder.take("scales", block_axes(block)));
  // BF16 holds every value exactly.
  const DType dtype = settings.dtype == DType::f16 ? DType::f16 : DType::bf16;
  QuantizedWeight weight =
      builder.finish(stem.substr(0, stem.size() - 1), "MXFP4", {dtype, shape},
                     {codes, Codes::Order::along_rows, 4, e2m1_table()}, {scales, block});
  // Transformers' float experts have their inputs first. OpenAI's own files, with a dot, do not.
  return has_underscore ? transposed(std::move(weight)) : weight;
}

}  // namespace tensorkeep::quant
