#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "models/schemes/schemes.hpp"
#include "transforms/views/packed_tiles.hpp"

// ComfyUI's NVFP4 and MXFP8. Their scales lie in cuBLAS's tiles.
namespace tensorkeep::quant {
namespace {

/// A share has whole tiles, which keep their order.
Tensor take_tiled_scales(WeightBuilder& builder, DType dtype, const Shape& shape,
                         std::uint64_t group) {
  const Shape grid{shape[0], divide_up(shape[1], group)};
  const Shape tiles = scale_tiles_of(grid);
  const Tensor stored = builder.take(
      ".weight_scale",
      {PartSplit::Axis{0, scale_tile_rows, 1}, PartSplit::Axis{1, scale_tile_columns * group}});
  if ((stored.dtype() != dtype && stored.dtype() != DType::u8) ||
      stored.bytes() != element_count(tiles)) {
    fail_damaged("its scales are {} {}, and ComfyUI's would be {} {}", dtype_name(stored.dtype()),
                 format_shape(stored.shape()), dtype_name(dtype),
                 format_shape(Shape{tiles[0] * scale_tile_rows, tiles[1] * scale_tile_columns}));
  }
  builder.adjust([tiles](std::size_t, std::vector<PartSplit>& parts) { parts[1].view = tiles; });
  builder.depend_on("tiled");
  return untiled_scales({dtype, grid}, stored);
}

/// The metadata's list may leave out the prefix that a whole checkpoint gives the module.
std::string_view marked_format(const Settings& settings, std::string_view module) {
  for (;; module.remove_prefix(module.find('.') + 1)) {
    const auto found = settings.marked_formats->find(module);
    if (found != settings.marked_formats->end()) return found->second;
    if (module.find('.') == std::string_view::npos) return {};
  }
}

}  // namespace

std::optional<QuantizedWeight> recognise_comfy_blocks(const Settings& settings,
                                                      const TensorMap& tensors,
                                                      const NamedTensor& entry) {
  const auto [module, leaf] = split_module(entry.name);
  const DType dtype = entry.tensor.dtype();
  if (leaf != "weight" || (dtype != DType::u8 && !is_float8(dtype))) return std::nullopt;
  WeightBuilder builder(tensors, module);
  const std::string_view format = marked_format(settings, module);
  if (format != "nvfp4" && format != "mxfp8") {
    const Tensor* scales = builder.find(".weight_scale");
    if (scales == nullptr || is_wide_float(scales->dtype())) return std::nullopt;
    fail_damaged("it has scales for blocks, and ComfyUI's marks do not say in which format");
  }
  Shape shape = entry.tensor.shape();
  if (shape.size() != 2 || (dtype == DType::u8) != (format == "nvfp4")) {
    fail(ErrorCode::unsupported, "it is {} {}, which is no matrix in ComfyUI's format {}",
         dtype_name(dtype), format_shape(shape), quote(format));
  }
  if (format == "mxfp8") {
    const Tensor codes = builder.take(".weight", block_axes({1, 1}));
    const Tensor scales = take_tiled_scales(builder, DType::f8_e8m0, shape, 32);
    return builder.finish(entry.name, "MXFP8", {settings.dtype, shape}, {codes}, {scales, {1, 32}});
  }
  shape[1] = checked_mul<std::uint64_t>(shape[1], 2);
  const Tensor codes = builder.take(".weight", packed(block_axes({1, 1}), 1, 4, 8));
  const Tensor own = take_tiled_scales(builder, DType::f8_e4m3, shape, 16);
  const Tensor scales = with_global_scale(own, builder.take(".weight_scale_2"), Global::multiplies);
  return builder.finish(entry.name, "NVFP4", {settings.dtype, shape},
                        {codes, Codes::Order::high_nibble_first, 4, e2m1_table()},
                        {scales, {1, 16}});
}

}  // namespace tensorkeep::quant
