// The transforms behind `LazyTensor`.

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <limits>
#include <unordered_map>

#include "borrowed.hpp"
#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "interpreter.hpp"
#include "losses.hpp"
#include "selection.hpp"
#include "tensorkeep/transform.hpp"
#include "transforms/views/cast_losses.hpp"
#include "transforms/views/crosswise.hpp"
#include "transforms/views/weighted_sum.hpp"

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

/// Counting takes time, and BF16 and the wider types have the range in which sums are computed.
bool has_narrow_range(DType dtype) { return dtype != DType::bf16 && dtype_bits(dtype) < 32; }

Tensor summed(const std::vector<std::pair<Tensor, double>>& pairs, const Losses& losses) {
  std::vector<Term> terms;
  terms.reserve(pairs.size());
  for (const auto& [tensor, factor] : pairs) terms.push_back({tensor, factor});
  const bool counts = !terms.empty() && has_narrow_range(terms.front().tensor.dtype());
  return counting_sum(terms, counts ? losses.counts : nullptr);
}

Tensor counted_cast(const Tensor& tensor, nb::handle name, const Losses& losses) {
  const DType dtype = dtype_named(name);
  const bool counts =
      has_narrow_range(dtype) || (tensor.dtype() == DType::f64 && dtype != DType::f64);
  return counting_cast(tensor, dtype, counts ? losses.counts : nullptr);
}

/// Equal for copies of one handle, as the type lies in what the handle points to.
std::uintptr_t identity_of(const Tensor& tensor) {
  return reinterpret_cast<std::uintptr_t>(&tensor.type());
}

/// Finds through how many views, at most, a read of a tensor passes.
class Nesting {
 public:
  std::size_t of(const Tensor& tensor) {
    const TensorInputs inputs = tensor.inputs();
    if (inputs.tensors.empty()) return 0;
    if (const auto found = known_.find(identity_of(tensor)); found != known_.end())
      return found->second;
    std::size_t deepest = 0;
    for (const Tensor& input : inputs.tensors) deepest = std::max(deepest, of(input));
    return known_[identity_of(tensor)] = deepest + 1;
  }

 private:
  std::unordered_map<std::uintptr_t, std::size_t> known_;
};

Tensor reshaped(const Tensor& tensor, Shape shape) {
  if (shape == tensor.shape()) return tensor;
  return read_in_whole_rows(reshape(tensor, std::move(shape)));
}

Tensor streamed_crosswise(const Tensor& tensor) {
  // One for all tensors, so that the bands that were read only in part cannot pile up.
  static const auto cache = make_decode_cache();
  return read_crosswise(tensor, cache);
}

}  // namespace

void bind_lazy_tensor(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<Losses>(module, "Losses").def(nb::init<>()).def("identity", [](const Losses& self) {
    return reinterpret_cast<std::uintptr_t>(self.counts.get());
  });
  nb::class_<Tensor>(module, "Tensor")
      .def_static("holding", held_tensor, "view"_a, "can_move"_a)
      .def("identity", identity_of)
      .def("nesting", [](const Tensor& self) { return Nesting().of(self); })
      .def_static("concatenate", [](const std::vector<Tensor>& parts,
                                    std::size_t axis) { return concatenate(parts, axis); })
      .def_static("weighted_sum", summed)
      .def("crosswise", streamed_crosswise)
      .def("slice", indexed, "key"_a.none())
      .def("cast", counted_cast)
      .def("permute", [](const Tensor& self,
                         const std::vector<std::size_t>& order) { return permute(self, order); })
      .def("reshape", reshaped);
}

}  // namespace tensorkeep::python
