#include "formats/tflite/scales.hpp"

#include <algorithm>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "transforms/views/chunked_tensor.hpp"
#include "transforms/views/packed_tensor.hpp"

namespace tensorkeep::tflite {
namespace {

struct Layout {
  std::string_view kind;
  /// How many codes share a scale, along each dimension.
  Shape block;
};

[[noreturn]] void fail_layout(std::string_view cause) {
  fail(ErrorCode::unsupported, "{}, so it cannot be dequantized. Take its codes as they are stored",
       cause);
}

Shape whole_block(Shape shape) {
  std::ranges::replace(shape, 0, 1);
  return shape;
}

Layout affine_layout(const Table& parameters, const Shape& shape, std::uint64_t scales) {
  Shape block = whole_block(shape);
  if (scales == 1) return {"per tensor", block};
  // Old converters gave a bias the axis of its filter.
  const auto axis =
      shape.size() == 1 ? 0 : parameters.number<std::uint32_t>(QuantizationSlot::axis);
  if (axis >= shape.size()) fail_layout("its scales are for an axis that it lacks");
  block[axis] = 1;
  return {"per axis", block};
}

Layout blockwise_layout(const Table& details, const Shape& shape) {
  Shape block = details.shape(DetailsSlot::list);
  if (block.empty()) {
    block.assign(shape.size(), 1);
    block.back() = std::max(0, details.number<std::int32_t>(DetailsSlot::block_size));
  }
  if (block.size() != shape.size() || std::ranges::count(block, 0) > 0)
    fail_layout("its blocks do not fit its shape");
  return {"blockwise", block};
}

Layout multi_axis_layout(const Table& details, const Shape& shape) {
  // The schema does not say along which axis such blocks run.
  if (details.number<std::int32_t>(DetailsSlot::block_size) != 0)
    fail_layout("it has blocks along several axes");
  const Shape axes = details.shape(DetailsSlot::list);
  if (!std::ranges::is_sorted(axes) || (!axes.empty() && axes.back() >= shape.size()))
    fail_layout("the axes of its scales are out of order or out of range");
  Shape block = whole_block(shape);
  for (const std::uint64_t axis : axes) block[axis] = 1;
  return {"per axis", block};
}

/// `numbers` with one for each block. They may be flat, or a single one for all.
Tensor on_grid(const Tensor& numbers, const Shape& grid, bool may_be_single) {
  TensorType type{numbers.dtype(), grid};
  if (may_be_single && numbers.type().elements() == 1) {
    std::string element(numbers.bytes(), '\0');
    numbers.read_bytes(0, std::as_writable_bytes(std::span(element)));
    return constant_tensor(std::move(type), std::move(element));
  }
  const auto squeezed = [](Shape shape) {
    std::erase(shape, 1);
    return shape;
  };
  if (numbers.shape() != Shape{type.elements()} && squeezed(numbers.shape()) != squeezed(grid)) {
    fail_layout(fmt::format("its scales or zero points have the shape {} and not {}",
                            format_shape(numbers.shape()), format_shape(grid)));
  }
  return reinterpret(numbers, std::move(type));
}

/// `parts` has the codes, the scales and perhaps the zero points.
void add_weight(const Quantized& given, std::vector<std::string> parts, const Layout& layout,
                const Shape& shape, Collector& out) {
  const TensorMap& tensors = out.checkpoint().tensors;
  const Tensor stored = tensors.at(parts[0]);
  const Shape grid = grid_of(shape, layout.block);
  Scaling scaling{on_grid(tensors.at(parts[1]), grid, false), layout.block};
  if (parts.size() > 2) scaling.zeros = on_grid(tensors.at(parts[2]), grid, true);
  const auto decode = [stored, shape, scaling](DType dtype) {
    const Codes codes{reinterpret(stored, {stored.dtype(), shape})};
    return reinterpret(packed_tensor({dtype, shape}, codes, scaling), {dtype, stored.shape()});
  };
  decode(DType::f32);  // throws now if a dtype cannot be decoded
  WeightLayout cuts(shape);
  cuts.add_codes({parts[0], stored});
  for (const std::string& part : std::span(parts).subspan(1))
    cuts.add_blocks({part, tensors.at(part)}, layout.block);
  if (given.is_shuffled) cuts.refuse("its codes are shuffled");
  out.add_quantized(fmt::format("TFLite {}-bit {}", given.bits, layout.kind), std::move(parts),
                    {DType::f32, stored.shape()}, decode, std::move(cuts));
}

void add_affine(const Quantized& codes, const Shape& shape, const SourcePtr& source,
                Collector& out) {
  std::vector<std::string> parts{codes.name};
  const auto add_list = [&](const char* suffix, Slot slot, DType dtype) {
    const std::uint64_t width = dtype_bits(dtype) / 8;
    const Range range = codes.parameters.array(slot, width);
    if (range.size == 0) return;
    const auto make = [&] {
      return stored_tensor({dtype, {range.size / width}}, source, range.offset);
    };
    parts.push_back(out.add(codes.name + suffix, make)->name);
    out.add_scale(parts.back());
  };
  add_list(".scale", QuantizationSlot::scale, DType::f32);
  add_list(".zero_point", QuantizationSlot::zero_point, DType::i64);
  const TensorMap& tensors = out.checkpoint().tensors;
  const Tensor scales = tensors.at(parts[1]);
  const std::uint64_t count = scales.type().elements();
  // The interpreter ignores the scales of floats, and a lone scale of 0 stands for none.
  const DType dtype = tensors.at(codes.name).dtype();
  if (is_wide_float(dtype) || dtype == DType::boolean) return;
  if (count == 1 && scales.values<float>().front() == 0) return;
  add_weight(codes, std::move(parts), affine_layout(codes.parameters, shape, count), shape, out);
}

void add_detailed(const Quantized& codes, const Shape& shape, Details kind, Collector& out) {
  if (kind != Details::blockwise && kind != Details::multi_axis)
    fail_layout("it is quantized in a custom way");
  const Table details = codes.parameters.required(QuantizationSlot::details);
  std::vector<std::string> parts{codes.name,
                                 codes.sibling(details.number<std::int32_t>(DetailsSlot::scales))};
  if (const auto zeros = details.number<std::int32_t>(DetailsSlot::zero_points); zeros >= 0)
    parts.push_back(codes.sibling(zeros));
  if (std::ranges::any_of(parts, &std::string::empty))
    fail_layout("its scales or zero points are not plain constants");
  const auto layout_of = kind == Details::blockwise ? blockwise_layout : multi_axis_layout;
  add_weight(codes, std::move(parts), layout_of(details, shape), shape, out);
}

}  // namespace

bool has_scales(const Table& parameters) {
  return parameters.number<Details>(QuantizationSlot::details_type) != Details::none ||
         parameters.array(QuantizationSlot::scale, 4).size > 0;
}

std::vector<std::int32_t> scale_tensors(const Table& parameters) {
  const auto kind = parameters.number<Details>(QuantizationSlot::details_type);
  const auto details = kind == Details::blockwise || kind == Details::multi_axis
                           ? parameters.table(QuantizationSlot::details)
                           : std::nullopt;
  if (!details) return {};
  return {details->number<std::int32_t>(DetailsSlot::scales),
          details->number<std::int32_t>(DetailsSlot::zero_points)};
}

void add_scales(const Quantized& codes, const SourcePtr& source, Collector& out) {
  Shape shape = out.checkpoint().tensors.at(codes.name).shape();
  if (shape.empty()) shape = {1};
  const auto kind = codes.parameters.number<Details>(QuantizationSlot::details_type);
  try {
    kind == Details::none ? add_affine(codes, shape, source, out)
                          : add_detailed(codes, shape, kind, out);
  } catch (Error& error) {
    error.in_tensor(codes.name);
    if (error.code() != ErrorCode::unsupported) throw;
    if (auto& fault = out.checkpoint().quantization_fault; !fault) fault = error;
  }
}

}  // namespace tensorkeep::tflite
