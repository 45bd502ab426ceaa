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

/// A negative value wraps around.
std::uint64_t setting(const Message& node, std::string_view key, std::uint64_t value) {
  // The numbers of fields in onnx.proto.
  constexpr std::uint32_t attributes = 5, name = 1, integer = 3;
  node.for_each(attributes, [&](const Message& attribute) {
    if (attribute.text(name) == key) value = attribute.integer(integer);
  });
  return value;
}

/// A negative axis counts from the last. The result may be out of range.
std::size_t axis_setting(const Message& node, std::string_view key, std::size_t rank) {
  const std::uint64_t axis = setting(node, key, 1);
  return static_cast<std::int64_t>(axis) < 0 ? axis + rank : axis;
}

Shape stored_shape(const Operands& given, const Message& /*node*/) {
  return given.codes.tensor.shape();
}

Shape declared_shape(const Operands& /*given*/, const Message& node) {
  return checked_shape({setting(node, "N", 0), setting(node, "K", 0)});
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

void describe_blocks(const Operands& given, const Shape& block, WeightLayout& layout) {
  layout.add_codes(given.codes);
  layout.add_blocks(given.scale, block);
  if (given.zero) layout.add_blocks(*given.zero, block);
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

void describe_linear(const Operands& given, const Message& node, WeightLayout& layout) {
  const std::size_t axis = axis_setting(node, "axis", layout.shape().size());
  const std::uint64_t size = setting(node, "block_size", 0);
  // ONNX Runtime's quantizer leaves a bias with the default axis, which it does not have.
  if (size == 0) return describe_along(given, layout.shape().size() == 1 ? 0 : axis, layout);
  describe_blocks(given, block_along(layout.shape(), given.scale.tensor.shape(), axis, size),
                  layout);
}

void describe_filter(const Operands& given, const Message& /*node*/, WeightLayout& layout) {
  describe_along(given, 0, layout);
}

void describe_columns(const Operands& given, const Message& /*node*/, WeightLayout& layout) {
  const Shape& scales = given.scale.tensor.shape();
  if (scales.size() <= 1) return describe_along(given, layout.shape().size() - 1, layout);
  describe_blocks(given, block_along(layout.shape(), scales, 0, 0), layout);
}

void describe_gemm(const Operands& given, const Message& node, WeightLayout& layout) {
  describe_along(given, setting(node, "transB", 0) != 0 ? 0 : 1, layout);
}

/// Codes of U8 may hold several values each, along the last dimension. So may what U4 was widened
/// to, so only the number of scales tells the two apart.
Shape gathered_shape(const Operands& given, const Message& node) {
  Shape shape = given.codes.tensor.shape();
  const Shape& scales = given.scale.tensor.shape();
  const std::uint64_t bits = setting(node, "bits", 4);
  const std::uint64_t size = setting(node, "block_size", 128);
  if (given.codes.tensor.dtype() == DType::u8 && (bits == 2 || bits == 4) && size > 0 &&
      !shape.empty() && scales.size() == shape.size() &&
      axis_setting(node, "quantize_axis", shape.size()) == shape.size() - 1 &&
      scales.back() > divide_up(shape.back(), size))
    shape.back() = checked_mul(shape.back(), 8 / bits);
  return checked_shape(shape);
}

void describe_gathered(const Operands& given, const Message& node, WeightLayout& layout) {
  const Shape& shape = layout.shape();
  const std::uint64_t size = setting(node, "block_size", 128);
  const Shape block = block_along(shape, given.scale.tensor.shape(),
                                  axis_setting(node, "quantize_axis", shape.size()), size);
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

constexpr auto weight_operators = std::to_array<WeightOperator>({
    {"DequantizeLinear", 0, 1, 2, {}, stored_shape, describe_linear},
    {"QLinearConv", 3, 4, 5, {}, stored_shape, describe_filter},
    {"QLinearMatMul", 3, 4, 5, {}, stored_shape, describe_columns},
    {"QGemm", 3, 4, 5, {}, stored_shape, describe_gemm},
    {"QAttention", 1, 4, 7, {}, stored_shape, describe_columns},
    {"DynamicQuantizeMatMul", 1, 2, 3, {}, stored_shape, describe_columns},
    {"MatMulIntegerToFloat", 1, 3, 5, {}, stored_shape, describe_columns},
    {"GatherBlockQuantized", 0, 2, 3, {}, gathered_shape, describe_gathered},
    {"MatMulNBits", 1, 2, 3, 4, declared_shape, describe_n_bits},
    {"MatMulBnb4", 1, 2, {}, {}, declared_shape, describe_bnb4},
});

}  // namespace

const WeightOperator* weight_operator(std::string_view name) {
  const auto* found = std::ranges::find(weight_operators, name, &WeightOperator::name);
  return found == weight_operators.end() ? nullptr : found;
}

void describe_along(const Operands& given, std::size_t axis, WeightLayout& layout) {
  layout.add_codes(given.codes);
  layout.add_along(given.scale, axis);
  if (given.zero) layout.add_along(*given.zero, axis);
}

}  // namespace tensorkeep::onnx
