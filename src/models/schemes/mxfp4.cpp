#include "models/schemes/schemes.hpp"

// The MXFP4 experts of gpt-oss.
namespace tensorkeep::quant {
namespace {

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

void check_mxfp4(const Settings& settings) {
  check_keys(*settings.values, {module_keys, "dequantize"}, "MXFP4");
}

}  // namespace

constexpr Scheme mxfp4_scheme{"mxfp4", recognise_mxfp4, check_mxfp4, "", true};

}  // namespace tensorkeep::quant
