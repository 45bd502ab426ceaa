#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/fail.hpp"
#include "formats/collector.hpp"

// MATLAB's arrays and their names, whichever version of the file holds them.
namespace tensorkeep::matlab {

inline constexpr std::uint64_t max_name_bytes = 4096;

struct ArrayType {
  /// Its class, which may be wider than what the file stores.
  DType dtype = DType::f64;
  Shape shape;
  bool is_complex = false;

  /// C64 is the only complex type of safetensors. The others become two tensors.
  std::size_t part_count() const { return is_complex && dtype != DType::f32 ? 2 : 1; }
  TensorType part_type() const {
    return {is_complex && dtype == DType::f32 ? DType::c64 : dtype, shape};
  }
};

/// The one or two tensors that an array becomes.
using Parts = std::vector<Tensor>;

/// `stored` has the real values and then any imaginary ones, in any dtypes.
Parts parts_of(const ArrayType& type, std::vector<Tensor> stored);
/// Calls `make` as `Collector::add` does.
void add_array(Collector& out, const std::string& path, const ArrayType& type,
               const std::function<Parts()>& make);
/// Lists an instance of a `classdef` class, whose encoding MathWorks does not publish.
void list_object(Collector& out, const std::string& path, std::string_view class_name);

/// The same numbers in another dtype. A read throws `corrupt` if one does not fit it.
Tensor converted(Tensor tensor, DType dtype);

/// The name of the element at a column-major `index` of a cell or a struct array.
std::string element_path(const std::string& path, const Shape& shape, std::uint64_t index);
/// Throws if cells and structs are nested too deeply.
void check_depth(std::size_t depth);

/// A copy that needs the file no more.
Tensor in_memory(const Tensor& tensor);

}  // namespace tensorkeep::matlab
