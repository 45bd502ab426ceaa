// The transforms behind `LazyTensor`.

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <limits>

#include "borrowed.hpp"
#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "interpreter.hpp"
#include "selection.hpp"
#include "tensorkeep/transform.hpp"
#include "transforms/views/crosswise.hpp"

namespace tensorkeep::python {
namespace {

Tensor indexed(const Tensor& tensor, nb::handle key) {
  const auto is_huge = [](std::uint64_t size) {
    return size > std::numeric_limits<Py_ssize_t>::max();
  };
  if (std::ranges::any_of(tensor.shape(), is_huge))
    fail(ErrorCode::unsupported, "Python cannot index the shape {}", format_shape(tensor.shape()));
  auto selection = parse_selection(key, tensor.shape());
  if (!selection) {
    throw Error(ErrorCode::invalid_argument,
                "a lazy slice takes integers, slices, `...` and None, but no list, array or mask. "
                "Concatenate slices, or index the tensor itself, which reads it")
        .known_as("Error during slicing");
  }
  return reshape(slice(tensor, selection->slices), std::move(selection->shape));
}

Tensor summed(const std::vector<std::pair<Tensor, double>>& pairs) {
  std::vector<Term> terms;
  terms.reserve(pairs.size());
  for (const auto& [tensor, factor] : pairs) terms.push_back({tensor, factor});
  return weighted_sum(terms);
}

Tensor streamed_crosswise(const Tensor& tensor) {
  // One for all tensors, so that the bands that were read only in part cannot pile up.
  static const auto cache = make_decode_cache();
  return read_crosswise(tensor, cache);
}

}  // namespace

void bind_lazy_tensor(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<Tensor>(module, "Tensor")
      .def_static("holding", held_tensor)
      .def_static("concatenate", [](const std::vector<Tensor>& parts,
                                    std::size_t axis) { return concatenate(parts, axis); })
      .def_static("weighted_sum", summed)
      .def("crosswise", streamed_crosswise)
      .def("slice", indexed, "key"_a.none())
      .def("cast",
           [](const Tensor& self, nb::handle dtype) { return cast(self, dtype_named(dtype)); })
      .def("permute", [](const Tensor& self,
                         const std::vector<std::size_t>& order) { return permute(self, order); })
      .def("reshape",
           [](const Tensor& self, Shape shape) { return reshape(self, std::move(shape)); });
}

}  // namespace tensorkeep::python
