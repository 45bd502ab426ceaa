#include "formats/torch/torchao.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "tensorkeep/transform.hpp"
#include "transforms/views/chunked_tensor.hpp"
#include "transforms/views/packed_tensor.hpp"
#include "transforms/views/packed_tiles.hpp"

namespace tensorkeep::torch {
namespace {

[[noreturn]] void fail_part(const Subclass& tensor, std::string_view part) {
  fail(ErrorCode::unsupported,
       "it is a torchao {} whose {} is missing, or is not laid out in a known way. Dequantize it "
       "with torchao",
       tensor.kind, part);
}

std::optional<Tensor> optional_part(const Subclass& tensor, const std::string& name) {
  const auto found = tensor.tensors.find(name);
  return found == tensor.tensors.end() ? std::nullopt : std::optional(found->second);
}

Tensor part_called(const Subclass& tensor, const std::string& name) {
  const auto found = optional_part(tensor, name);
  if (!found) fail_part(tensor, name);
  return *found;
}

std::uint64_t number_called(const Subclass& tensor, const std::string& name,
                            std::uint64_t absent = 0) {
  const auto found = tensor.settings.find(name);
  if (found == tensor.settings.end()) return absent;
  if (found->second.size() != 1) fail_part(tensor, name);
  return found->second.front();
}

/// The shape of the floats, if each element of the codes holds `packed` of them.
Shape shape_of(const Subclass& tensor, const Tensor& codes, std::uint64_t packed) {
  Shape shape = codes.shape();
  if (shape.empty()) fail_part(tensor, "data");
  shape.back() = checked_mul(shape.back(), packed);
  if (shape != tensor.shape.value_or(shape)) fail_part(tensor, "data");
  return shape;
}

Shape recorded_block(const Subclass& tensor, const Shape& shape) {
  const auto found = tensor.settings.find("block_size");
  if (found == tensor.settings.end() || found->second.size() != shape.size() ||
      std::ranges::count(found->second, 0) > 0)
    fail_part(tensor, "block_size");
  return found->second;
}

/// A part with a number for each block, whatever dimensions it is stored with.
Tensor gridded(const Subclass& tensor, const std::string& name, const Shape& grid) {
  const Tensor part = part_called(tensor, name);
  const bool is_other_grid = part.shape().size() == grid.size() && part.shape() != grid;
  if (is_other_grid || part.type().elements() != element_count(grid)) fail_part(tensor, name);
  return reshape(part, grid);
}

DecodeFloats packed_decoder(Shape shape, Codes codes, Scaling scaling) {
  return [shape = std::move(shape), codes = std::move(codes), scaling = std::move(scaling)](
             DType dtype) { return packed_tensor({dtype, shape}, codes, scaling); };
}

DecodeFloats integer_decoder(const Subclass& tensor) {
  // The values of torchao's ZeroPointDomain.
  constexpr std::uint64_t integer_zeros = 1, float_zeros = 2, no_zeros = 3;
  const Tensor codes = part_called(tensor, tensor.tensors.contains("qdata") ? "qdata" : "int_data");
  const Shape shape = shape_of(tensor, codes, 1);
  const Shape block = recorded_block(tensor, shape);
  const Shape grid = grid_of(shape, block);
  Scaling scaling{gridded(tensor, "scale", grid), block};
  const std::uint64_t domain = number_called(tensor, "zero_point_domain", integer_zeros);
  if (domain < integer_zeros || domain > no_zeros) fail_part(tensor, "zero_point_domain");
  if (domain != no_zeros && tensor.tensors.contains("zero_point"))
    (domain == float_zeros ? scaling.biases : scaling.zeros) = gridded(tensor, "zero_point", grid);
  if (domain == float_zeros) {
    if (!tensor.settings.contains("quant_max")) fail_part(tensor, "quant_max");
    const std::uint64_t sum =
        number_called(tensor, "quant_min") + number_called(tensor, "quant_max");
    const std::array middle{static_cast<float>(static_cast<std::int64_t>(sum + 1)) / 2};
    scaling.zeros =
        constant_tensor({DType::f32, grid}, std::string(as_text(std::as_bytes(std::span(middle)))));
    if (is_wide_float(scaling.scales.dtype())) scaling.product = scaling.scales.dtype();
  }
  return packed_decoder(shape, {codes}, std::move(scaling));
}

/// The shape of the scales decides, as a slice or a transposition may leave `block_size` behind.
DecodeFloats float8_decoder(const Subclass& tensor) {
  const Tensor codes =
      part_called(tensor, tensor.tensors.contains("qdata") ? "qdata" : "float8_data");
  if (!is_float8(codes.dtype()) || number_called(tensor, "transposed") != 0)
    fail_part(tensor, "data");
  const Shape shape = shape_of(tensor, codes, 1);
  const Tensor scales = part_called(tensor, "scale");
  Shape block = shape;
  if (scales.shape().size() == shape.size()) {
    for (std::size_t d = 0; d < shape.size(); ++d) {
      const std::uint64_t count = scales.shape()[d];
      if (count == 0 || shape[d] == 0 || shape[d] % count != 0) fail_part(tensor, "scale");
      block[d] = shape[d] / count;
    }
  } else if (scales.type().elements() != 1) {
    block = recorded_block(tensor, shape);
  }
  if (std::ranges::count(block, 0) > 0) fail_part(tensor, "data");
  return packed_decoder(shape, {codes}, {gridded(tensor, "scale", grid_of(shape, block)), block});
}

/// Two signed codes in a byte. The scales and the offsets have their groups first.
DecodeFloats int4_decoder(const Subclass& tensor) {
  const Tensor codes = part_called(tensor, "qdata");
  const Shape shape = shape_of(tensor, codes, 2);
  if (shape.size() < 2 || dtype_bits(codes.dtype()) != 8) fail_part(tensor, "qdata");
  const Shape block = recorded_block(tensor, shape);
  Shape crossed = grid_of(shape, block);
  std::swap(crossed[shape.size() - 2], crossed.back());
  const Tensor levels = float_tensor({0, 1, 2, 3, 4, 5, 6, 7, -8, -7, -6, -5, -4, -3, -2, -1});
  return packed_decoder(shape, {codes, Codes::Order::along_rows, 4, levels},
                        {.scales = transpose(gridded(tensor, "scale", crossed)),
                         .block = block,
                         .biases = transpose(gridded(tensor, "zero_point", crossed))});
}

/// Its scales are quantized too, and each step of their decoding is rounded to the weight's dtype.
DecodeFloats nf4_decoder(const Subclass& tensor) {
  const std::uint64_t size = number_called(tensor, "block_size");
  const std::uint64_t scales_size = number_called(tensor, "scaler_block_size");
  if (!tensor.shape || size == 0 || scales_size == 0) fail_part(tensor, "block_size");
  const std::uint64_t count = element_count(*tensor.shape);
  const Shape blocks{divide_up(count, size)};
  const Tensor mean = gridded(tensor, "scaler_mean", {1});
  if (!is_wide_float(mean.dtype())) fail_part(tensor, "scaler_mean");
  const Tensor centred = packed_tensor(
      {mean.dtype(), blocks}, {gridded(tensor, "quantized_scalers", blocks)},
      Scaling{.scales = gridded(tensor, "quantization_factor", {divide_up(blocks[0], scales_size)}),
              .block = {scales_size},
              .divides = true});
  const Tensor scales =
      packed_tensor({mean.dtype(), blocks}, {centred},
                    Scaling{.scales = float_tensor({1}), .block = blocks, .biases = mean});
  const Tensor words = gridded(tensor, "quantized_data", {divide_up(count, 2)});
  if (words.dtype() != DType::u8) fail_part(tensor, "quantized_data");
  const DecodeFloats flat = packed_decoder(
      {count}, {words, Codes::Order::high_nibble_first, 4, part_called(tensor, "nf4")},
      {scales, {size}});
  return [flat, shape = *tensor.shape](DType dtype) { return reshape(flat(dtype), shape); };
}

/// MXFP8, MXFP4 and NVFP4.
DecodeFloats microscaled_decoder(const Subclass& tensor) {
  const bool is_nvfp4 = tensor.kind == "NVFP4Tensor";
  Codes codes{part_called(tensor, "qdata")};
  if (codes.words.dtype() == DType::f4 && !codes.words.shape().empty()) {
    Shape bytes = codes.words.shape();
    bytes.back() /= 2;
    codes.words = reinterpret(codes.words, {DType::u8, bytes});
  }
  const bool is_fp4 = is_nvfp4 || number_called(tensor, "elem_dtype") == 4;
  if (is_fp4 ? codes.words.dtype() != DType::u8 : !is_float8(codes.words.dtype()))
    fail_part(tensor, "elem_dtype");
  if (is_fp4) codes = {codes.words, Codes::Order::along_rows, 4, e2m1_table()};
  const Shape shape = shape_of(tensor, codes.words, is_fp4 ? 2 : 1);
  Shape block(shape.size(), 1);
  block.back() = number_called(tensor, "block_size");
  if (block.back() == 0 || element_count(shape) == 0) fail_part(tensor, "block_size");
  const Shape grid = grid_of(shape, block);

  Tensor scales = part_called(tensor, "scale");
  const DType dtype = is_nvfp4 ? DType::f8_e4m3 : DType::f8_e8m0;
  if (scales.dtype() != dtype && scales.dtype() != DType::u8) fail_part(tensor, "scale");
  if (number_called(tensor, "is_swizzled_scales") != 0) {
    const Shape matrix{element_count(grid) / grid.back(), grid.back()};
    const Shape tiles = scale_tiles_of(matrix);
    // Each tile is stored as 32 rows of 16. Those of a transposed tensor lie the other way round.
    const bool is_crossed = scales.shape().size() > 1 && scales.shape().back() != tiles[1] * 16;
    if (is_crossed || scales.bytes() != element_count(tiles)) fail_part(tensor, "scale");
    scales = reshape(untiled_scales({dtype, matrix}, scales), grid);
  } else {
    scales = reinterpret(gridded(tensor, "scale", grid), {dtype, grid});
  }
  if (const auto global = optional_part(tensor, "per_tensor_scale")) {
    // Stacked experts may have one each.
    Shape counts(shape.size(), 1);
    if (shape.size() == 3 && global->type().elements() == shape[0]) counts[0] = shape[0];
    scales =
        packed_tensor({DType::f32, grid}, {scales},
                      Scaling{gridded(tensor, "per_tensor_scale", counts), grid_of(grid, counts)});
  }
  return packed_decoder(shape, std::move(codes), {scales, block});
}

struct SubclassRow {
  std::string_view kind;
  DecodeFloats (*decoder)(const Subclass& tensor);
  /// The attributes that are applied, each between spaces.
  std::string_view applied;
};

constexpr std::string_view affine_attributes =
    " int_data scale zero_point block_size zero_point_domain quant_min quant_max ";

constexpr auto subclass_rows = std::to_array<SubclassRow>({
    {"Int8Tensor", integer_decoder, " qdata scale zero_point block_size "},
    {"IntxUnpackedToInt8Tensor", integer_decoder, " qdata scale zero_point block_size "},
    {"Float8Tensor", float8_decoder, " qdata scale block_size "},
    {"Int4Tensor", int4_decoder, " qdata scale zero_point block_size "},
    {"NF4Tensor", nf4_decoder,
     " quantized_data nf4 quantized_scalers quantization_factor scaler_mean block_size "
     "scaler_block_size n_blocks "},
    {"MXTensor", microscaled_decoder, " qdata scale block_size elem_dtype is_swizzled_scales "},
    {"NVFP4Tensor", microscaled_decoder,
     " qdata scale block_size per_tensor_scale is_swizzled_scales "},
    {"PlainAQTTensorImpl", integer_decoder, affine_attributes},
    {"PlainAQTLayout", integer_decoder, affine_attributes},
    {"QDQTensorImpl", integer_decoder, affine_attributes},
    {"Float8AQTTensorImpl", float8_decoder,
     " float8_data scale transposed block_size zero_point_domain quant_min quant_max "},
});

/// They say how the weight was made, which kernel runs it, or how activations are rounded.
constexpr std::string_view harmless_attributes =
    " act_pre_scale act_quant_kwargs act_quant_scale act_quant_zero_point act_per_tensor_scale "
    "activation_dtype activation_quantization dtype orig_dtype target_dtype shape reduce_range "
    "hp_value_lb hp_value_ub mm_config kernel_preference use_triton_kernel _layout layout_type "
    "_is_param _is_hf_initialized ";

const SubclassRow& subclass_row(std::string_view kind) {
  const auto* found = std::ranges::find(subclass_rows, kind, &SubclassRow::kind);
  if (found != subclass_rows.end()) return *found;
  fail(ErrorCode::unsupported,
       "it is a torchao {}, which is packed for one kind of device or is not known. Dequantize it "
       "with torchao",
       quote(kind));
}

}  // namespace

std::string attribute_name(std::string_view stored) {
  const bool is_old =
      stored == "_elem_dtype" || stored == "_orig_dtype" || stored == "_is_swizzled_scales";
  return std::string(stored.substr(is_old ? 1 : 0));
}

void check_subclass(std::string_view kind) { subclass_row(kind); }

DecodeFloats subclass_decoder(const Subclass& tensor) {
  const SubclassRow& row = subclass_row(tensor.kind);
  const auto check = [&](const std::string& name) {
    const std::string word = " " + name + " ";
    if (name.find(' ') == std::string::npos &&
        (row.applied.find(word) != std::string_view::npos ||
         harmless_attributes.find(word) != std::string_view::npos))
      return;
    fail(ErrorCode::unsupported,
         "it is a torchao {} with the attribute {}, which is not known and may change its values. "
         "Dequantize it with torchao",
         tensor.kind, quote(name));
  };
  for (const auto& each : tensor.tensors) check(each.first);
  for (const auto& each : tensor.settings) check(each.first);
  DecodeFloats decode = row.decoder(tensor);
  if (tensor.settings.contains("act_pre_scale")) fail_part(tensor, "act_pre_scale");
  if (const auto factors = optional_part(tensor, "act_pre_scale"))
    decode = with_columns_scaled(decode, *factors, false);
  decode(DType::f32);  // checks the shapes
  return decode;
}

DecodeFloats with_columns_scaled(const DecodeFloats& weight, const Tensor& factors, bool divides) {
  const Tensor values = weight(DType::f32);
  const Shape& shape = values.shape();
  const std::uint64_t count = factors.type().elements();
  if (shape.empty() || (count != 1 && (count != shape.back() || factors.shape().back() != count))) {
    fail(ErrorCode::unsupported,
         "the pre-scale of its activations is {}, and does not lie along its columns. Dequantize "
         "it with torchao",
         format_shape(factors.shape()));
  }
  Shape grid(shape.size(), 1);
  Shape block = shape;
  grid.back() = count;
  if (count != 1) block.back() = 1;
  return packed_decoder(shape, {values},
                        {.scales = reshape(factors, grid), .block = block, .divides = divides});
}

}  // namespace tensorkeep::torch
