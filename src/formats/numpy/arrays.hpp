#pragma once

#include <bit>
#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "tensorkeep/tensor.hpp"

namespace tensorkeep::numpy {

struct Element {
  DType dtype = DType::u8;
  std::endian byte_order = std::endian::little;
};

/// False for objects, strings, dates and records, which are not weights.
bool holds_numbers(std::string_view descr);
/// Whether `element_of` knows it.
bool has_dtype(std::string_view descr);
/// For a type such as "<f4". Throws `unsupported` for one that safetensors lacks.
Element element_of(std::string_view descr);

/// The dense array that fills `source` from `offset`. Axis `d` is the stored axis `axes[d]`.
Tensor dense_array(Element element, const Shape& stored_shape, const std::vector<std::size_t>& axes,
                   std::shared_ptr<const Source> source, std::uint64_t offset);
Tensor dense_array(Element element, Shape shape, bool fortran_order,
                   std::shared_ptr<const Source> source, std::uint64_t offset);

}  // namespace tensorkeep::numpy
