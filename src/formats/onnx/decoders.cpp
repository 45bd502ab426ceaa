#include "formats/onnx/decoders.hpp"

#include <algorithm>

#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "tensorkeep/transform.hpp"
#include "transforms/views/chunked_tensor.hpp"
#include "transforms/views/packed_tensor.hpp"

namespace tensorkeep::onnx {
namespace {

using Order = tensorkeep::Codes::Order;

[[noreturn]] void fail_misfit(const NamedTensor& part, const Shape& shape) {
  fail(ErrorCode::unsupported, "its part {}, which is {} {}, does not fit a weight of {}",
       quote(part.name), dtype_name(part.tensor.dtype()), format_shape(part.tensor.shape()),
       format_shape(shape));
}

/// A part as `grid`, which it may have flat, or with other dimensions of size 1.
Tensor as_grid(const NamedTensor& part, const Shape& grid, const Shape& shape) {
  Shape stored = part.tensor.shape();
  Shape wanted = grid;
  std::erase(stored, 1);
  std::erase(wanted, 1);
  if (stored != wanted && stored != Shape{element_count(grid)}) fail_misfit(part, shape);
  return reshape(part.tensor, grid);
}

/// The scales, with no zero points yet.
Scaling scaling_for(const NamedTensor& scale, Shape block, const Shape& shape) {
  if (scale.tensor.type().elements() == 1) block = shape;
  if (block.size() != shape.size()) fail_misfit(scale, shape);
  Shape grid = shape;
  for (std::size_t d = 0; d < shape.size(); ++d) {
    block[d] = std::clamp<std::uint64_t>(block[d], 1, std::max<std::uint64_t>(1, shape[d]));
    grid[d] = divide_up(shape[d], block[d]);
  }
  return {as_grid(scale, grid, shape), block};
}

/// One zero point may serve several scales.
Tensor plain_zeros(const NamedTensor& zero, const Shape& grid, const Shape& shape) {
  if (zero.tensor.type().elements() != 1 || element_count(grid) == 1)
    return as_grid(zero, grid, shape);
  const Tensor one = as_floats(reshape(zero.tensor, {1}));
  return constant_tensor(
      {DType::f32, grid},
      std::string(as_text(std::as_bytes(std::span<const float>(one.values<float>())))));
}

/// Rows of `bits` for each value of `grid`, each in whole bytes.
Tensor packed_zeros(const NamedTensor& zero, const Shape& grid, unsigned bits, const Shape& shape) {
  if (zero.tensor.dtype() != DType::u8) fail_misfit(zero, shape);
  Shape bytes = grid;
  bytes.back() = divide_up(grid.back() * bits, 8);
  return packed_tensor({DType::f32, grid}, {as_grid(zero, bytes, shape), Order::along_rows, bits});
}

Reading packed_reading(const Shape& shape, tensorkeep::Codes codes, Scaling scaling) {
  std::string settings = fmt::format("{} {} {} {}", static_cast<int>(codes.order), codes.bits,
                                     codes.bias, format_shape(scaling.block));
  Decode decode = [shape, codes = std::move(codes), scaling = std::move(scaling)](DType dtype) {
    return packed_tensor({dtype, shape}, codes, scaling);
  };
  decode(DType::f32);  // checks the shapes
  return {std::move(decode), std::move(settings)};
}

Reading reshaped(Reading reading, const Shape& shape) {
  reading.decode = [shape, flat = std::move(reading.decode)](DType dtype) {
    return reshape(flat(dtype), shape);
  };
  return reading;
}

unsigned packed_bits(const Message& node) {
  const std::uint64_t bits = setting(node, "bits", 4);
  if (bits == 2 || bits == 4 || bits == 8) return static_cast<unsigned>(bits);
  fail(ErrorCode::unsupported, "its codes have {} bits, and only 2, 4 and 8 are known", bits);
}

/// Without zero points, ONNX Runtime takes the middle of the codes' range.
Reading unsigned_reading(const Operands& given, const Tensor& words, unsigned bits,
                         const Shape& shape, Scaling scaling) {
  tensorkeep::Codes codes{words, Order::along_rows, bits};
  const Shape& grid = scaling.scales.shape();
  if (!given.zero) {
    codes.bias = -static_cast<float>(1U << (bits - 1));
  } else if (is_wide_float(given.zero->tensor.dtype())) {
    scaling.zeros = as_grid(*given.zero, grid, shape);
  } else {
    scaling.zeros = packed_zeros(*given.zero, grid, bits, shape);
  }
  return packed_reading(shape, std::move(codes), std::move(scaling));
}

Reading gathered_reading(const Operands& given, const Message& node, const Shape& shape,
                         const Shape& block) {
  if (given.is_widened || given.codes.tensor.dtype() != DType::u8)
    return block_reading(given, block);
  if (shape.empty()) fail_misfit(given.codes, shape);
  return unsigned_reading(given, given.codes.tensor, packed_bits(node), shape,
                          scaling_for(given.scale, block, shape));
}

Reading n_bits_reading(const Operands& given, const Message& node, const Shape& shape,
                       std::uint64_t size) {
  const unsigned bits = packed_bits(node);
  if (setting(node, "weight_prepacked", 0) != 0)
    fail(ErrorCode::unsupported, "its codes are packed for one kind of device");
  if (size == 0 || size % 8 != 0 || size > 1U << 30)
    fail(ErrorCode::unsupported, "its operator has no valid block_size");
  const std::uint64_t row_bytes = checked_mul(divide_up(shape[1], size), size / 8 * bits);
  if (given.codes.tensor.dtype() != DType::u8 ||
      given.codes.tensor.bytes() != checked_mul(shape[0], row_bytes))
    fail_misfit(given.codes, shape);
  // The last block of a row is padded.
  const Tensor words =
      crop(reshape(given.codes.tensor, {shape[0], row_bytes}),
           {{0, 0}, {shape[0], divide_up(checked_mul<std::uint64_t>(shape[1], bits), 8)}});
  Scaling scaling = scaling_for(given.scale, {1, size}, shape);
  if (given.groups) {
    const Shape& count = given.groups->tensor.shape();
    if (count.size() != 1 || count[0] < shape[1]) fail_misfit(*given.groups, shape);
    scaling.groups = crop(given.groups->tensor, {{0}, {shape[1]}});
  }
  Reading reading = unsigned_reading(given, words, bits, shape, std::move(scaling));
  reading.is_transposed = true;
  return reading;
}

Tensor bnb4_levels(std::uint64_t kind) {
  if (kind == 0) {
    std::vector<float> levels{0, 1.0F / 192, 2.0F / 3, 1, 1.0F / 3, 0.5F, 1.0F / 6, 0.25F};
    for (std::size_t code = 0; code < 8; ++code) levels.push_back(-levels[code]);
    return float_tensor(levels);
  }
  if (kind != 1) fail(ErrorCode::unsupported, "its quant_type is neither FP4 nor NF4");
  return float_tensor({-1.0F, -0.6961928009986877F, -0.5250730514526367F, -0.39491748809814453F,
                       -0.28444138169288635F, -0.18477343022823334F, -0.09105003625154495F, 0.0F,
                       0.07958029955625534F, 0.16093020141124725F, 0.24611230194568634F,
                       0.33791524171829224F, 0.44070982933044434F, 0.5626170039176941F,
                       0.7229568362236023F, 1.0F});
}

Reading bnb4_reading(const Operands& given, const Message& node, const Shape& shape,
                     std::uint64_t size) {
  if (size == 0) fail(ErrorCode::unsupported, "its operator has no valid block_size");
  if (given.codes.tensor.dtype() != DType::u8) fail_misfit(given.codes, shape);
  const Shape flat{element_count(shape)};
  const std::uint64_t kind = setting(node, "quant_type", 1);
  const Tensor words = as_grid(given.codes, {divide_up(flat[0], 2)}, shape);
  Reading reading = packed_reading(flat, {words, Order::high_nibble_first, 4, bnb4_levels(kind)},
                                   scaling_for(given.scale, {size}, flat));
  reading.settings += kind == 0 ? " FP4" : " NF4";
  reading.is_transposed = setting(node, "transB", 1) != 0;
  return reshaped(std::move(reading), shape);
}

/// Rows of FP4 may end inside a byte, so each code gets a byte.
tensorkeep::Codes fp4_codes(const Tensor& stored) {
  std::vector<float> levels = e2m1_table().values<float>();
  levels.resize(256);
  return {unpack_f4(stored), Order::along_rows, 8, float_tensor(levels)};
}

}  // namespace

Reading block_reading(const Operands& given, const Shape& block) {
  const Tensor& stored = given.codes.tensor;
  const Shape shape = stored.shape().empty() ? Shape{1} : stored.shape();
  Scaling scaling = scaling_for(given.scale, block, shape);
  if (stored.dtype() == DType::f4) return packed_reading(shape, fp4_codes(stored), scaling);
  if (given.zero) scaling.zeros = plain_zeros(*given.zero, scaling.scales.shape(), shape);
  return reshaped(packed_reading(shape, {reshape(stored, shape)}, scaling), stored.shape());
}

Reading bias_reading(const NamedTensor& codes, const NamedTensor& input_scale,
                     const NamedTensor& weight_scale, float factor) {
  const Shape& shape = codes.tensor.shape();
  if (codes.tensor.dtype() != DType::i32) fail_misfit(codes, shape);
  const Shape count{weight_scale.tensor.type().elements()};
  Tensor scales = packed_tensor({DType::f32, count}, {reshape(weight_scale.tensor, count)},
                                Scaling{as_grid(input_scale, {1}, shape), count});
  if (factor != 1)
    scales = packed_tensor({DType::f32, count}, {scales}, Scaling{float_tensor({factor}), count});
  Reading reading =
      block_reading({codes, {weight_scale.name, scales}}, block_across(shape, shape.size() - 1));
  reading.settings += fmt::format(" {} {} {}", input_scale.name, weight_scale.name, factor);
  return reading;
}

Reading reading_of(const WeightOperator& known, const Operands& given, const Message& node) {
  using Are = WeightOperator::Codes;
  const Shape shape = weight_shape(known, given, node);
  const Shape block = known.block(given, node, shape);
  if (known.codes_are == Are::gathered) return gathered_reading(given, node, shape, block);
  if (known.codes_are == Are::n_bits) return n_bits_reading(given, node, shape, block[1]);
  if (known.codes_are == Are::bnb4) return bnb4_reading(given, node, shape, block[1]);
  Reading reading = block_reading(given, block);
  reading.is_transposed = known.name == "DynamicQuantizeLSTM" && shape.size() == 3;
  return reading;
}

}  // namespace tensorkeep::onnx
