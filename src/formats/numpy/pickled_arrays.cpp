#include "formats/numpy/pickled_arrays.hpp"

#include <algorithm>
#include <numeric>

#include "core/base/dtype_names.hpp"
#include "core/base/fail.hpp"
#include "formats/numpy/arrays.hpp"

namespace tensorkeep::numpy {
namespace {

using pickle::Value;

constexpr std::string_view extension_prefix = "ml_dtypes.";
constexpr std::string_view jax_maker = "jax._src.array._reconstruct_array";

struct Parts {
  Value shape;
  Value dtype;
  Value order;
  Value data;
  /// With the order "K": how the stored axes are transposed.
  Value axes;
};

std::optional<Parts> parts_of(Value value) {
  if (value.kind() != pickle::Kind::object) return std::nullopt;
  const std::string maker = maker_of(value);
  const Value given = value.arguments();
  if (maker == "numpy._core.numeric._frombuffer") {
    return Parts{given[2], given[1], given[3], given[0], given[4]};
  }
  const bool is_jax = maker == jax_maker;
  const bool is_masked = maker == "numpy.ma.core._mareconstruct";
  if (!is_jax && !is_masked && maker != "numpy._core.multiarray._reconstruct") return std::nullopt;
  const Value state = is_jax ? given[2] : value.state();
  const std::size_t first = state.size() == 4 ? 0 : 1;  // after a version number
  return Parts{state[first], state[first + 1], state[first + 2], state[first + 3],
               state[state.size()]};
}

bool is_extension(Value dtype) {
  return dtype.arguments()[0].global_name().starts_with(extension_prefix);
}

Element element_from(Value dtype) {
  const Value type = dtype.arguments()[0];
  const std::string order = dtype.state()[1].text() == ">" ? ">" : "<";
  if (!is_extension(dtype)) return element_of(order + std::string(type.text()));
  const DType named = dtype_called(type.text().substr(extension_prefix.size()));
  return {named, order == ">" ? std::endian::big : std::endian::little};
}

bool is_plain_dtype(Value dtype) {
  // A ninth item of the state is the dtype's metadata.
  const Value state = dtype.state();
  if (maker_of(dtype) != "numpy.dtype" || state[3].is_sequence() || state.size() > 8) return false;
  const std::string_view code = dtype.arguments()[0].text();
  if (is_extension(dtype))
    return from_framework_name(code.substr(extension_prefix.size())).has_value();
  return !code.starts_with('V') && has_dtype(code);
}

std::vector<std::size_t> axes_from(Value value, std::size_t rank) {
  const Shape axes = sizes_from(value, "order of axes");
  Shape all(rank);
  std::iota(all.begin(), all.end(), 0);
  if (!std::ranges::is_permutation(axes, all)) pickle::fail_field("order of axes");
  return {axes.begin(), axes.end()};
}

}  // namespace

bool is_numeric_array(Value value) {
  const auto parts = parts_of(value);
  if (!parts) return false;
  if (maker_of(parts->dtype) != "numpy.dtype") return !parts->data.is_sequence();
  const bool has_fields = parts->dtype.state()[3].is_sequence();
  return is_extension(parts->dtype) ||
         (!has_fields && holds_numbers(parts->dtype.arguments()[0].text()));
}

Tensor pickled_array(Value value, pickle::ByteStrings& strings) {
  const auto parts = parts_of(value);
  if (!parts || maker_of(parts->dtype) != "numpy.dtype") pickle::fail_field("dtype");
  if (maker_of(value) == "numpy.ma.core._mareconstruct") {
    fail(ErrorCode::unsupported, "it is a masked array. Save its `.filled()`");
  }
  const Element element = element_from(parts->dtype);
  const Shape shape = sizes_from(parts->shape, "shape");
  auto data = strings.of(parts->data);
  if (data->size() != byte_size(element.dtype, shape)) pickle::fail_field("data for its shape");
  if (parts->order.text() == "K" && parts->axes.is_sequence()) {
    return dense_array(element, shape, axes_from(parts->axes, shape.size()), std::move(data), 0);
  }
  const bool fortran_order = parts->order.text() == "F" || parts->order.integer().value_or(0) != 0;
  return dense_array(element, shape, fortran_order, std::move(data), 0);
}

std::optional<Tensor> plain_array(Value value, pickle::ByteStrings& strings) {
  const std::string maker = maker_of(value);
  const bool is_ndarray = maker == "numpy._core.numeric._frombuffer" ||
                          (maker == "numpy._core.multiarray._reconstruct" &&
                           value.arguments()[0].global_name() == "numpy.ndarray");
  const auto parts = is_ndarray ? parts_of(value) : std::nullopt;
  if (!parts || !is_plain_dtype(parts->dtype)) return std::nullopt;
  return pickled_array(value, strings);
}

std::optional<Tensor> plain_scalar(Value value, pickle::ByteStrings& strings) {
  const Value given = value.arguments();
  if (maker_of(value) != "numpy._core.multiarray.scalar" || !is_plain_dtype(given[0]))
    return std::nullopt;
  return dense_array(element_from(given[0]), {}, false, strings.of(given[1]), 0);
}

std::optional<Tensor> jax_array(Value value, pickle::ByteStrings& strings) {
  const auto parts = maker_of(value) == jax_maker ? parts_of(value) : std::nullopt;
  if (!parts || !is_plain_dtype(parts->dtype)) return std::nullopt;
  return pickled_array(value, strings);
}

std::optional<FlatArray> as_flat_array(Value value) {
  const auto parts = is_numeric_array(value) ? parts_of(value) : std::nullopt;
  if (!parts || parts->shape.size() != 1) return std::nullopt;
  return FlatArray{parts->dtype, parts->data};
}

std::string_view describe_array(Value value) {
  const auto parts = parts_of(value);
  if (!parts) return {};
  return parts->dtype.state()[3].is_sequence() ? "an array of records"
                                               : "an array of text or objects";
}

std::optional<ObjectArray> as_object_array(Value value) {
  const auto parts = parts_of(value);
  if (!parts || !parts->data.is_sequence()) return std::nullopt;
  return ObjectArray{parts->data, parts->shape.size() == 0};
}

}  // namespace tensorkeep::numpy
