#include "formats/to_torch/numpy_recipes.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <numeric>

#include "core/base/arithmetic.hpp"
#include "core/base/dtype_names.hpp"
#include "core/base/limits.hpp"
#include "core/base/text.hpp"
#include "formats/numpy/arrays.hpp"

namespace tensorkeep::to_torch {
namespace {

using state::Kind;
using state::Value;
using Elements = NumpyRecipe::Elements;

constexpr std::string_view extension_module = "ml_dtypes:";
constexpr std::size_t longest_dtype_code = 32;

struct ArrayParts {
  Value shape, dtype, order, data;
  /// With the order "K": how the stored axes are transposed.
  Value axes = {};
};

std::optional<ArrayParts> array_parts(const Value& instance) {
  const std::string_view name = instance.name();
  const auto given = instance.each_argument();
  if (name == "numpy._core.multiarray:scalar") return ArrayParts{{}, given[0], {}, given[1]};
  if (name == "numpy._core.numeric:_frombuffer") {
    const bool is_wrapped = given[0].name() == "builtins:bytearray";
    return ArrayParts{given[2], given[1], given[3],
                      is_wrapped ? given[0].each_argument()[0] : given[0], given[4]};
  }
  const bool is_jax = name == "jax._src.array:_reconstruct_array";
  if (!is_jax && name != "numpy._core.multiarray:_reconstruct") return std::nullopt;
  const auto state = (is_jax ? given[2] : instance.state()).each_item();
  // A subclass may have added to the state, which only its own code can take apart.
  if (state.size() != 4 && state.size() != 5) return ArrayParts();
  const std::size_t first = state.size() - 4;  // after a version number
  return ArrayParts{state[first], state[first + 1], state[first + 2], state[first + 3]};
}

std::optional<Shape> sizes_of(const Value& list) {
  if (list.each_item().size() > get_limit(Limit::rank)) return std::nullopt;
  Shape sizes;
  for (const Value& size : list.each_item()) {
    if (size.integer().value_or(-1) < 0) return std::nullopt;
    sizes.push_back(size.integer().value());
  }
  return sizes;
}

std::optional<state::View> view_for(const ArrayParts& parts, bool is_row_major) {
  const auto shape = sizes_of(parts.shape);
  if (!shape) return std::nullopt;
  state::View view{.shape = *shape, .strides = Shape(shape->size())};
  const bool is_fortran =
      !is_row_major && (parts.order.text() == "F" || parts.order.integer().value_or(0) != 0);
  std::uint64_t stride = 1;
  for (std::size_t step = 0; step < shape->size(); ++step) {
    const std::size_t axis = is_fortran ? step : shape->size() - 1 - step;
    view.strides[axis] = stride;
    stride = checked_mul(stride, std::max<std::uint64_t>(1, view.shape[axis]));
  }
  if (parts.order.text() != "K" || parts.axes.is_none()) return view;
  const Shape axes = sizes_of(parts.axes).value_or(Shape());
  Shape all(shape->size());
  std::iota(all.begin(), all.end(), 0);
  if (!std::ranges::is_permutation(axes, all)) return std::nullopt;
  state::View turned;
  for (const std::uint64_t axis : axes) {
    turned.shape.push_back(view.shape[axis]);
    turned.strides.push_back(view.strides[axis]);
  }
  return turned;
}

void set_numbers(std::optional<DType> dtype, NumpyRecipe& recipe) {
  if (!dtype || dtype_bits(*dtype) < 8) return;
  recipe.elements = Elements::numbers;
  recipe.dtype = framework_name(*dtype);
  recipe.element_bytes = dtype_bits(*dtype) / 8;
}

/// A dtype's state starts with a version, the byte order, and three parts of compound dtypes.
void describe_elements(const Value& dtype, NumpyRecipe& recipe) {
  if (dtype.name() != "numpy:dtype") return;
  const Value type = dtype.each_argument()[0];
  const std::string_view code = type.text().value_or(type.name()).substr(0, longest_dtype_code);
  const auto state = dtype.state().each_item();
  const bool is_big_endian = state[1].text() == ">";
  const bool is_compound = !state[2].is_none() || !state[3].is_none();
  recipe.description = fmt::format(
      "a NumPy {} of {}", recipe.is_scalar ? "scalar" : "array",
      is_compound ? "records"
                  : "the dtype " + quote(fmt::format("{}{}", is_big_endian ? ">" : "", code)));
  if (is_compound || is_big_endian || code.empty()) return;
  if (code.starts_with(extension_module)) {
    set_numbers(from_framework_name(code.substr(extension_module.size())), recipe);
  } else if (numpy::has_dtype(code)) {
    set_numbers(numpy::element_of(code).dtype, recipe);
  } else if (code == "c16") {
    recipe.elements = Elements::numbers;
    recipe.dtype = "complex128";
    recipe.element_bytes = 16;
  } else if (code.starts_with('O')) {
    recipe.elements = Elements::objects;
  } else if (const auto length = parse_count(code.substr(1));
             length && (code[0] == 'U' || code[0] == 'S')) {
    recipe.elements = code[0] == 'U' ? Elements::texts : Elements::byte_strings;
    recipe.element_bytes = checked_mul<std::uint64_t>(*length, code[0] == 'U' ? 4 : 1);
  }
}

bool data_fits(const NumpyRecipe& recipe) {
  const std::uint64_t count = element_count(recipe.view.shape);
  if (recipe.elements == Elements::objects)
    return recipe.data.kind() == Kind::list && recipe.data.items().size() == count;
  // NumPy leaves out the bytes of an empty scalar.
  if (recipe.data.is_none()) return recipe.element_bytes == 0;
  return recipe.data.kind() == Kind::bytes &&
         recipe.data.tensor().value().bytes() == checked_mul(count, recipe.element_bytes);
}

}  // namespace

std::optional<NumpyRecipe> numpy_recipe(const Value& instance) {
  if (instance.name() == "numpy.ma.core:_mareconstruct")
    return NumpyRecipe{.description = "a masked NumPy array"};
  const auto parts = array_parts(instance);
  if (!parts) return std::nullopt;
  NumpyRecipe recipe{.description = "a NumPy array with a state of its own",
                     .is_scalar = instance.name().ends_with(":scalar"),
                     .data = parts->data};
  describe_elements(parts->dtype, recipe);
  if (recipe.elements == Elements::unknown) return recipe;
  const auto view = view_for(*parts, recipe.elements == Elements::objects);
  if (view) recipe.view = *view;
  if (view && data_fits(recipe)) return recipe;
  return NumpyRecipe{.description = "a NumPy array whose values do not fit its shape"};
}

std::optional<std::string> text_of_element(std::string_view bytes) {
  std::string text;
  for (std::size_t at = 0; at + 4 <= bytes.size(); at += 4) {
    std::uint32_t point = 0;
    std::memcpy(&point, &bytes[at], 4);
    if (point > 0x10FFFF) return std::nullopt;
    const unsigned more = point < 0x80 ? 0 : point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
    text += static_cast<char>((more > 0 ? 0xFF80U >> more : 0U) | point >> (6 * more));
    for (unsigned left = more; left-- > 0;)
      text += static_cast<char>(0x80U | ((point >> (6 * left)) & 0x3FU));
  }
  return text.erase(text.find_last_not_of('\0') + 1);
}

}  // namespace tensorkeep::to_torch
