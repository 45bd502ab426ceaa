#include "formats/onnx/layouts.hpp"

#include <algorithm>
#include <array>
#include <numeric>

#include "core/base/arithmetic.hpp"
#include "formats/numbers.hpp"

// The layouts are those of ONNX's operator schemas, and of ONNX Runtime's for its own operators.
namespace tensorkeep::onnx {
namespace {

using Ratio = WeightLayout::Ratio;

/// A negative axis counts from the last. The result may be out of range.
std::size_t axis_setting(const Message& node, std::string_view key, std::size_t rank) {
  const std::uint64_t axis = setting(node, key, 1);
  return static_cast<std::int64_t>(axis) < 0 ? axis + rank : axis;
}

/// Blocks of `size` along `axis`. Along any other dimension, the scales may have one for all.
Shape block_along(const Shape& shape, const Shape& scales, std::size_t axis, std::uint64_t size) {
  if (scales.size() != shape.size()) return {};
  Shape block(shape.size(), 1);
  for (std::size_t d = 0; d < shape.size(); ++d) {
    if (scales[d] == 1) block[d] = shape[d];
  }
  if (axis < block.size() && size > 0) block[axis] = size;
  return block;
}

/// Zero points of `bits`, one for each `block` of a row, in rows of whole bytes.
void add_packed_zeros(const NamedTensor& zeros, std::uint64_t block, std::uint64_t bits,
                      WeightLayout& layout) {
  Shape grid = layout.shape();
  grid.back() = divide_up(divide_up(grid.back(), block) * bits, std::uint64_t{8});
  const std::uint64_t common = std::gcd(bits, 8);
  WeightLayout::Ratios ratios(grid.size(), Ratio());
  ratios.back() = {block * 8 / common, bits / common};
  layout.add(zeros, grid, std::move(ratios));
}

Shape linear_block(const Operands& given, const Message& node, const Shape& shape) {
  const std::size_t axis = axis_setting(node, "axis", shape.size());
  const std::uint64_t size = setting(node, "block_size", 0);
  // ONNX Runtime's quantizer leaves a bias with the default axis, which it does not have.
  if (size == 0) return block_across(shape, shape.size() == 1 ? 0 : axis);
  return block_along(shape, given.scale.tensor.shape(), axis, size);
}

Shape single_block(const Operands& /*given*/, const Message& /*node*/, const Shape& shape) {
  return shape;
}

Shape filter_block(const Operands& /*given*/, const Message& /*node*/, const Shape& shape) {
  return block_across(shape, 0);
}

Shape column_block(const Operands& given, const Message& /*node*/, const Shape& shape) {
  const Shape& scales = given.scale.tensor.shape();
  if (scales.size() <= 1) return block_across(shape, shape.size() - 1);
  return block_along(shape, scales, 0, 0);
}

Shape gemm_block(const Operands& /*given*/, const Message& node, const Shape& shape) {
  return block_across(shape, setting(node, "transB", 0) != 0 ? 0 : 1);
}

/// The codes are [directions, inputs, outputs].
Shape recurrent_block(const Operands& given, const Message& /*node*/, const Shape& shape) {
  if (shape.size() != 3) return {};
  return {1, shape[1], given.scale.tensor.shape().size() == 2 ? 1 : shape[2]};
}

Shape gathered_block(const Operands& given, const Message& node, const Shape& shape) {
  return block_along(shape, given.scale.tensor.shape(),
                     axis_setting(node, "quantize_axis", shape.size()),
                     setting(node, "block_size", 128));
}

Shape row_blocks(const Operands& /*given*/, const Message& node, const Shape& /*shape*/) {
  return {1, setting(node, "block_size", 0)};
}

/// Codes of U8 may hold several values each, along the last dimension.
Shape gathered_shape(const Operands& given, const Message& node) {
  Shape shape = given.codes.tensor.shape();
  const Shape& scales = given.scale.tensor.shape();
  const std::uint64_t bits = setting(node, "bits", 4);
  const std::uint64_t size = setting(node, "block_size", 128);
  if (given.codes.tensor.dtype() == DType::u8 && !given.is_widened && (bits == 2 || bits == 4) &&
      size > 0 && !shape.empty() && scales.size() == shape.size() &&
      axis_setting(node, "quantize_axis", shape.size()) == shape.size() - 1 &&
      (scales.back() == 1 || scales.back() > divide_up(shape.back(), size)))
    shape.back() = checked_mul(shape.back(), 8 / bits);
  return checked_shape(shape);
}

void describe_gathered(const Operands& given, const Message& node, WeightLayout& layout) {
  const Shape& shape = layout.shape();
  const std::uint64_t size = setting(node, "block_size", 128);
  const Shape block = gathered_block(given, node, shape);
  if (shape == given.codes.tensor.shape()) return describe_blocks(given, block, layout);
  const std::uint64_t bits = setting(node, "bits", 4);
  if ((bits != 2 && bits != 4) || size == 0) return layout.refuse("it is read in two ways");
  layout.add_codes(given.codes, {8 / bits, 1});
  layout.add_blocks(given.scale, block);
  if (given.zero) add_packed_zeros(*given.zero, size, bits, layout);
}

void describe_n_bits(const Operands& given, const Message& node, WeightLayout& layout) {
  const std::uint64_t bits = setting(node, "bits", 4);
  const std::uint64_t size = setting(node, "block_size", 0);
  if (setting(node, "weight_prepacked", 0) != 0)
    return layout.refuse("its codes are packed for one kind of device");
  if (bits == 0 || bits > 8 || size == 0 || size % 8 != 0 || size > 1U << 30)
    return layout.refuse("its operator has no valid bits or block_size");
  const Shape& shape = layout.shape();
  layout.add(given.codes, {shape[0], divide_up(shape[1], size), size / 8 * bits},
             {Ratio(), Ratio{size, 1}});
  layout.add_blocks(given.scale, {1, size});
  if (given.zero && given.zero->tensor.dtype() == DType::u8) {
    add_packed_zeros(*given.zero, size, bits, layout);
  } else if (given.zero) {
    layout.add_blocks(*given.zero, {1, size});
  }
  if (given.groups) layout.refuse("g_idx says which block each column is in", 1);
}

/// Its blocks run through the flat matrix.
void describe_bnb4(const Operands& given, const Message& node, WeightLayout& layout) {
  const Shape& shape = layout.shape();
  const std::uint64_t size = setting(node, "block_size", 0);
  if (size == 0 || shape[1] % size != 0) return layout.refuse("its blocks run across its rows");
  layout.add_codes(given.codes, {2, 1});
  layout.add_codes(given.scale, {size, 1});
}

using CodesAre = WeightOperator::Codes;

constexpr auto operator_rows = std::to_array<WeightOperator>({
    {"DequantizeLinear", 0, 1, 2, {}, linear_block},
    {"QLinearConv", 3, 4, 5, {}, filter_block},
    {"QLinearConv", 0, 1, 2, {}, single_block},
    {"QLinearMatMul", 3, 4, 5, {}, column_block},
    {"QLinearMatMul", 0, 1, 2, {}, single_block},
    {"QGemm", 3, 4, 5, {}, gemm_block},
    {"QGemm", 0, 1, 2, {}, single_block},
    {"QAttention", 1, 4, 7, {}, column_block},
    {"DynamicQuantizeMatMul", 1, 2, 3, {}, column_block},
    {"MatMulIntegerToFloat", 1, 3, 5, {}, column_block},
    {"MatMulIntegerToFloat", 0, 2, 4, {}, single_block},
    {"DynamicQuantizeLSTM", 1, 8, 9, {}, recurrent_block},
    {"DynamicQuantizeLSTM", 2, 10, 11, {}, recurrent_block},
    {"QLinearAdd", 0, 1, 2, {}, single_block},
    {"QLinearAdd", 3, 4, 5, {}, single_block},
    {"QLinearMul", 0, 1, 2, {}, single_block},
    {"QLinearMul", 3, 4, 5, {}, single_block},
    {"QLinearWhere", 1, 2, 3, {}, single_block},
    {"QLinearWhere", 4, 5, 6, {}, single_block},
    {"QEmbedLayerNormalization", 2, 8, 13, {}, single_block},
    {"QEmbedLayerNormalization", 3, 9, 14, {}, single_block},
    {"QEmbedLayerNormalization", 4, 10, 15, {}, single_block},
    {"QEmbedLayerNormalization", 5, 11, 16, {}, single_block},
    {"QEmbedLayerNormalization", 6, 12, 17, {}, single_block},
    {"GatherBlockQuantized", 0, 2, 3, {}, gathered_block, CodesAre::gathered},
    {"MatMulNBits", 1, 2, 3, 4, row_blocks, CodesAre::n_bits},
    {"MatMulBnb4", 1, 2, {}, {}, row_blocks, CodesAre::bnb4},
});

}  // namespace

std::vector<WeightOperator> weight_operators(std::string_view name, std::size_t input_count) {
  std::vector<WeightOperator> rows;
  for (const WeightOperator& row : operator_rows) {
    if (row.name == name) rows.push_back(row);
  }
  // The output's scale and zero point come first, and then three inputs for each part.
  for (std::size_t at = 2; name == "QLinearConcat" && at < input_count; at += 3)
    rows.push_back({"QLinearConcat", at, at + 1, at + 2, {}, single_block});
  return rows;
}

std::uint64_t setting(const Message& node, std::string_view key, std::uint64_t absent) {
  // The numbers of fields in onnx.proto.
  constexpr std::uint32_t attributes = 5, name = 1, integer = 3;
  node.for_each(attributes, [&](const Message& attribute) {
    if (attribute.text(name) == key) absent = attribute.integer(integer);
  });
  return absent;
}

Shape weight_shape(const WeightOperator& known, const Operands& given, const Message& node) {
  if (known.codes_are == CodesAre::elements) return given.codes.tensor.shape();
  if (known.codes_are == CodesAre::gathered) return gathered_shape(given, node);
  return checked_shape({setting(node, "N", 0), setting(node, "K", 0)});
}

void describe(const WeightOperator& known, const Operands& given, const Message& node,
              WeightLayout& layout) {
  if (known.codes_are == CodesAre::gathered) return describe_gathered(given, node, layout);
  if (known.codes_are == CodesAre::n_bits) return describe_n_bits(given, node, layout);
  if (known.codes_are == CodesAre::bnb4) return describe_bnb4(given, node, layout);
  describe_blocks(given, known.block(given, node, layout.shape()), layout);
}

Shape block_across(Shape shape, std::size_t axis) {
  if (axis < shape.size()) shape[axis] = 1;
  return shape;
}

void describe_blocks(const Operands& given, const Shape& block, WeightLayout& layout) {
  layout.add_codes(given.codes);
  layout.add_blocks(given.scale, block);
  if (given.zero) layout.add_blocks(*given.zero, block);
}

}  // namespace tensorkeep::onnx
