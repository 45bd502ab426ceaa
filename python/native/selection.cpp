#include "selection.hpp"

#include <algorithm>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "interpreter.hpp"

namespace tensorkeep::python {
namespace {

enum class Kind : std::uint8_t { integer, slice, ellipsis, new_axis, advanced };

template <class... Args>
[[noreturn]] void reject(fmt::format_string<Args...> format, Args&&... args) {
  throw make_error(ErrorCode::invalid_argument, format, std::forward<Args>(args)...)
      .known_as("Error during slicing");
}

Kind kind_of(nb::handle item) {
  PyObject* object = item.ptr();
  if (PySlice_Check(object)) return Kind::slice;
  if (PyLong_CheckExact(object)) return Kind::integer;
  if (object == Py_Ellipsis) return Kind::ellipsis;
  if (item.is_none()) return Kind::new_axis;
  // Booleans and one-element arrays convert to integers too, but do not index like them.
  const nb::object type = item.type().attr("__name__");
  const std::string_view type_name = text_of(type, "a type's name");
  const bool is_boolean = type_name.ends_with("bool") || type_name.ends_with("bool_");
  if (is_boolean || (nb::hasattr(item, "__len__") && !PyUnicode_Check(object))) {
    return Kind::advanced;
  }
  if (PyIndex_Check(object) != 0) return Kind::integer;
  reject("Unsupported slice index {}; use integers, slices, `...` or None",
         abbreviate(nb::repr(item).c_str()));
}

Slice slice_of(nb::handle item, Py_ssize_t size) {
  Py_ssize_t start = 0;
  Py_ssize_t stop = 0;
  Py_ssize_t step = 0;
  if (PySlice_Unpack(item.ptr(), &start, &stop, &step) != 0) {
    if (PyErr_ExceptionMatches(PyExc_ValueError) == 0) throw nb::python_error();
    PyErr_Clear();
    reject("slice step cannot be zero");
  }
  const Py_ssize_t count = PySlice_AdjustIndices(size, &start, &stop, step);
  if (count == 0) return {};
  return {static_cast<std::uint64_t>(start), static_cast<std::uint64_t>(count), step};
}

Slice position_of(nb::handle item, Py_ssize_t size, std::size_t dimension) {
  const Py_ssize_t index = PyNumber_AsSsize_t(item.ptr(), nullptr);
  if (index == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  if (index < -size || index >= size) {
    reject("index {} is out of bounds for dimension {} with size {}", index, dimension, size);
  }
  return {static_cast<std::uint64_t>(index < 0 ? index + size : index), 1};
}

}  // namespace

std::optional<Selection> parse_selection(nb::handle index, std::span<const std::uint64_t> shape) {
  const nb::tuple items =
      nb::isinstance<nb::tuple>(index) ? nb::borrow<nb::tuple>(index) : nb::make_tuple(index);
  std::vector<Kind> kinds;
  kinds.reserve(items.size());
  for (const nb::handle item : items) kinds.push_back(kind_of(item));
  const auto count = [&](Kind kind) {
    return static_cast<std::size_t>(std::ranges::count(kinds, kind));
  };
  if (count(Kind::advanced) > 0) return std::nullopt;
  if (count(Kind::ellipsis) > 1) reject("Only one ellipsis (...) is allowed in slice index");
  const std::size_t consumed = count(Kind::integer) + count(Kind::slice);
  if (consumed > shape.size()) reject("too many indices for the shape {}", format_shape(shape));

  Selection selection;
  const auto keep_whole = [&](std::size_t dimensions) {
    for (const std::uint64_t size : shape.subspan(selection.slices.size(), dimensions)) {
      selection.slices.push_back({0, size});
      selection.shape.push_back(size);
    }
  };
  for (std::size_t position = 0; position < kinds.size(); ++position) {
    const std::size_t d = selection.slices.size();
    if (kinds[position] == Kind::new_axis) {
      selection.shape.push_back(1);
    } else if (kinds[position] == Kind::ellipsis) {
      keep_whole(shape.size() - consumed);
    } else if (kinds[position] == Kind::slice) {
      selection.slices.push_back(slice_of(items[position], static_cast<Py_ssize_t>(shape[d])));
      selection.shape.push_back(selection.slices.back().count);
    } else {
      selection.slices.push_back(
          position_of(items[position], static_cast<Py_ssize_t>(shape[d]), d));
    }
  }
  keep_whole(shape.size() - selection.slices.size());
  return selection;
}

}  // namespace tensorkeep::python
