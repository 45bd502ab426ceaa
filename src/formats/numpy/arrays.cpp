#include "formats/numpy/arrays.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/runs.hpp"
#include "core/base/text.hpp"

namespace tensorkeep::numpy {
namespace {

// NumPy has no bfloat16, so MLX and ml_dtypes save it as two opaque bytes.
constexpr auto codes = std::to_array<std::pair<std::string_view, DType>>({
    {"b1", DType::boolean},
    {"i1", DType::i8},
    {"i2", DType::i16},
    {"i4", DType::i32},
    {"i8", DType::i64},
    {"u1", DType::u8},
    {"u2", DType::u16},
    {"u4", DType::u32},
    {"u8", DType::u64},
    {"f2", DType::f16},
    {"f4", DType::f32},
    {"f8", DType::f64},
    {"c8", DType::c64},
    {"V2", DType::bf16},
});

std::string_view without_order(std::string_view descr) {
  return descr.substr(std::min(descr.size(), descr.find_first_not_of("<>|=")));
}

}  // namespace

bool holds_numbers(std::string_view descr) {
  const std::string_view code = without_order(descr);
  return code == "V1" || code == "V2" ||
         (code.find_first_of("biufc") == 0 &&
          code.find_first_not_of("0123456789", 1) == std::string_view::npos);
}

bool has_dtype(std::string_view descr) {
  return std::ranges::any_of(codes,
                             [&](const auto& row) { return row.first == without_order(descr); });
}

Element element_of(std::string_view descr) {
  for (const auto& [code, dtype] : codes) {
    if (code != without_order(descr)) continue;
    return {dtype, descr.starts_with('>') ? std::endian::big : std::endian::little};
  }
  fail(ErrorCode::unsupported, "safetensors has no dtype for NumPy's {}. Cast it before saving",
       quote(descr));
}

Tensor dense_array(Element element, const Shape& stored_shape, const std::vector<std::size_t>& axes,
                   std::shared_ptr<const Source> source, std::uint64_t offset) {
  const std::uint64_t bytes = byte_size(element.dtype, stored_shape);
  if (!fits(offset, bytes, source->size())) {
    throw make_error(ErrorCode::corrupt,
                     "it is cut off: its shape {} needs {} bytes, and {} are there. Download or "
                     "save it again",
                     format_shape(stored_shape), with_commas(bytes),
                     with_commas(source->size() - offset))
        .in_file(source->name());
  }
  const auto stored_strides = dense_strides(stored_shape, dtype_bits(element.dtype) / 8);
  TensorType type{element.dtype, {}};
  StridedLayout layout{std::move(source), offset, {}, element.byte_order};
  for (const std::size_t axis : axes) {
    type.shape.push_back(stored_shape[axis]);
    layout.strides.push_back(stored_strides[axis]);
  }
  return strided_tensor(std::move(type), std::move(layout));
}

Tensor dense_array(Element element, Shape shape, bool fortran_order,
                   std::shared_ptr<const Source> source, std::uint64_t offset) {
  std::vector<std::size_t> axes(shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  if (fortran_order) {
    std::ranges::reverse(shape);
    std::ranges::reverse(axes);
  }
  return dense_array(element, shape, axes, std::move(source), offset);
}

}  // namespace tensorkeep::numpy
