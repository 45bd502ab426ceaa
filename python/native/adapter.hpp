#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

#include "bindings.hpp"
#include "tensorkeep/checkpoint.hpp"
#include "tensorkeep/transform.hpp"

namespace tensorkeep::python {

/// How one framework takes tensors; `_native.pyi` describes the fields. Needs the GIL.
class Adapter {
 public:
  struct Traits {
    bool dlpack;
    std::uint64_t alignment;
    std::size_t max_rank;
    bool copies;
    nb::object remake_empty;
  };

  Adapter(nb::callable converter_for, Traits traits);

  /// Throws unless the framework can hold such a tensor.
  void check(DType dtype, std::span<const std::uint64_t> shape);
  /// Whether the framework can use stored bytes at `offset` in a mapping as they are.
  bool can_map(DType dtype, std::uint64_t offset) const;
  /// `tensor` with the bytes that the framework wants: F4 is unpacked for NumPy.
  Tensor prepare(const Tensor& tensor) const;

  /// Hands over a buffer of prepared bytes. `check` has passed.
  nb::object wrap(Buffer buffer, DType dtype, std::span<const std::uint64_t> shape);
  /// Reads a prepared tensor into memory of its own, and wraps it.
  nb::object load(std::string_view name, const Tensor& prepared, const TensorType& type);
  /// Reads many tensors at once, and sets them in `out` by name.
  void load_all(const TensorMap& tensors, nb::dict& out);

 private:
  nb::handle converter_of(DType dtype);

  nb::callable converter_for_;
  Traits traits_;
  /// Each is set once. The mutex does nothing where there is a GIL.
  std::array<nb::object, dtype_count> converters_;
  nb::ft_mutex converters_mutex_;
};

}  // namespace tensorkeep::python
