#include <fmt/format.h>

#include <numeric>

#include "core/base/arithmetic.hpp"
#include "core/base/dtype_names.hpp"
#include "core/base/text.hpp"
#include "core/tensor/text_tensor.hpp"
#include "models/config/editable_json.hpp"
#include "models/schemes/schemes.hpp"

namespace tensorkeep::quant {
namespace {

constexpr std::uint64_t max_state_bytes = 64 * kib;

Tensor flat(const Tensor& tensor) {
  return reinterpret(tensor, {tensor.dtype(), {tensor.type().elements()}});
}

/// For a flat part of a matrix, with an element for each `size` of its values.
void follow_flat(PartSplit& part, const Shape& shape, std::size_t dimension, std::uint64_t size) {
  const std::uint64_t common = std::gcd(shape[1], size);
  if (dimension == 0) {
    part.axis = {0, size / common, shape[1] / common};
  } else if (common == size) {
    part.axis = {1, size, 1};
    part.view = {shape[0], shape[1] / size};
  } else {
    fail(ErrorCode::invalid_argument,
         "its groups of {} run across its rows of {}, so its columns cannot be split. Dequantize "
         "it first",
         size, shape[1]);
  }
}

/// The scales, which are themselves codes of 8 bits, in blocks, about their mean.
Tensor take_nested_scales(WeightBuilder& builder, const Tensor& codes, const JsonDocument& state) {
  const Tensor scales = flat(builder.take(".weight.nested_absmax"));
  const auto mean =
      static_cast<float>(state.number(state.field(state.root(), "nested_offset"), "nested_offset"));
  const Tensor centred = packed_tensor(
      {DType::f32, codes.shape()},
      {codes, Codes::Order::along_rows, 8, builder.take(".weight.nested_quant_map")},
      Scaling{scales, {group_size_of(state.number_or(state.root(), "nested_blocksize", 0))}});
  return packed_tensor(
      centred.type(), {centred},
      Scaling{.scales = float_tensor({1}), .block = {whole}, .biases = float_tensor({mean})});
}

QuantizedWeight four_bits(WeightBuilder& builder, const NamedTensor& entry,
                          const std::string& kind) {
  const std::string suffix = ".weight.quant_state.bitsandbytes__" + kind;
  std::string text(std::min(builder.need(suffix).bytes(), max_state_bytes), '\0');
  builder.need(suffix).read_bytes(0, std::as_writable_bytes(std::span(text)));
  const JsonDocument state(text, "its quant_state", ErrorCode::corrupt);
  check_keys(state.root(),
             {"quant_type blocksize shape dtype nested_blocksize nested_offset nested_dtype"},
             "bitsandbytes");
  const Shape shape = state.shape(state.field(state.root(), "shape"), "shape");
  const std::uint64_t block = group_size_of(state.number_or(state.root(), "blocksize", 0));
  const auto dtype = from_framework_name(state.text_or(state.root(), "dtype"));
  if (!dtype || dtype_bits(entry.tensor.dtype()) < 8) state.reject("dtype", "a float's");
  const bool is_nested = JsonDocument::find(state.root(), "nested_offset").has_value();

  // FSDP keeps the bytes in a float dtype.
  const Tensor bytes = reinterpret(builder.take(".weight"), {DType::u8, {entry.tensor.bytes()}});
  Tensor scales = flat(builder.take(".weight.absmax"));
  if (is_nested) scales = take_nested_scales(builder, scales, state);
  if (!is_wide_float(scales.dtype())) state.reject("nested_offset", "given");
  const Codes codes{bytes, Codes::Order::high_nibble_first, 4, builder.take(".weight.quant_map")};
  // Blocks of nested scales do not follow the rows, so a share gets its scales as floats.
  builder.take_description(suffix, [text](const Shape& share) {
    EditableJson json = parse_editable(text, "its quant_state");
    json["shape"] = share;
    for (const char* key : {"nested_blocksize", "nested_dtype", "nested_offset"}) json.erase(key);
    return text_tensor(json_text(json));
  });
  builder.adjust([=, in_word = dtype_bits(entry.tensor.dtype()) / 4](
                     std::size_t dimension, std::vector<PartSplit>& parts) {
    if (shape.size() != 2 || element_count(shape) == 0)
      fail(ErrorCode::unsupported,
           "only matrices of bitsandbytes can be split. Dequantize it first");
    follow_flat(parts[0], shape, dimension, in_word);
    follow_flat(parts[1], shape, dimension, block);
    if (!is_nested) return;
    parts[1].replacement = scales;
    parts[2].is_dropped = parts[3].is_dropped = true;
  });
  const auto decode = [=](DType wanted) {
    return reinterpret(
        packed_tensor({wanted, {element_count(shape)}}, codes, Scaling{scales, {block}}),
        {wanted, shape});
  };
  return builder.finish(entry.name,
                        std::string(kind == "nf4" ? "NF4" : "FP4") + (is_nested ? " nested" : ""),
                        {*dtype, shape}, decode);
}

QuantizedWeight eight_bits(WeightBuilder& builder, const NamedTensor& entry, DType dtype) {
  const Shape shape = entry.tensor.shape();
  const Shape block{1, whole};
  const Tensor codes = builder.take(".weight", block_axes({1, 1}));
  const Tensor maxima = builder.take(".SCB", block_axes(block));
  if (builder.find(".weight_format") != nullptr) {
    const Tensor format = builder.take(".weight_format");
    if (format.dtype() != DType::u8 ||
        format.values<std::uint8_t>() != std::vector<std::uint8_t>{0})
      fail(ErrorCode::unsupported,
           "its int8 values are tiled for a GPU, and only rows are supported. Save it with a newer "
           "bitsandbytes");
  }
  // In two steps, to round as bitsandbytes does.
  const Tensor product = packed_tensor(
      {DType::f32, shape}, {codes},
      Scaling{reinterpret(maxima, {maxima.dtype(), {maxima.type().elements(), 1}}), block});
  return builder.finish(
      entry.name, "bitsandbytes int8", {dtype, shape}, {product},
      {reinterpret(float_tensor({1.0F / 127}), {DType::f32, {1, 1}}), {whole, whole}});
}

std::optional<QuantizedWeight> recognise_bitsandbytes(const Settings& settings,
                                                      const TensorMap& tensors,
                                                      const NamedTensor& entry) {
  const auto [module, leaf] = split_module(entry.name);
  if (leaf != "weight") return std::nullopt;
  WeightBuilder builder(tensors, module);
  for (const std::string kind : {"nf4", "fp4"}) {
    if (builder.find(".weight.quant_state.bitsandbytes__" + kind) != nullptr)
      return four_bits(builder, entry, kind);
  }
  if (builder.find(".weight.absmax") != nullptr)
    builder.need(".weight.quant_state.bitsandbytes__nf4");
  const bool is_int8 = entry.tensor.dtype() == DType::i8 && entry.tensor.shape().size() == 2;
  if (is_int8 && (settings.values || builder.find(".SCB") != nullptr))
    return eight_bits(builder, entry, settings.dtype);
  return std::nullopt;
}

// The tensors decide, whatever these say.
void check_bitsandbytes(const Settings& settings) {
  check_keys(*settings.values,
             {module_keys,
              "load_in_4bit load_in_8bit _load_in_4bit _load_in_8bit bnb_4bit_quant_type "
              "bnb_4bit_use_double_quant bnb_4bit_compute_dtype bnb_4bit_quant_storage "
              "llm_int8_threshold llm_int8_enable_fp32_cpu_offload llm_int8_has_fp16_weight "
              "llm_int8_skip_modules"},
             "bitsandbytes");
}

constexpr std::array bitsandbytes_writers{&nf4_writer};

}  // namespace

constexpr Scheme bitsandbytes_scheme{
    "bitsandbytes",
    recognise_bitsandbytes,
    check_bitsandbytes,
    "SCB weight.absmax weight.quant_map weight.nested_absmax weight.nested_quant_map",
    true,
    bitsandbytes_writers};

}  // namespace tensorkeep::quant
