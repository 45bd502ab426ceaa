#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "tensorkeep/shape.hpp"
#include "tensorkeep/source.hpp"

namespace tensorkeep {

struct NpyHeader {
  /// Such as "<f4"; empty for an array of records.
  std::string descr;
  bool fortran_order = false;
  Shape shape;
  std::uint64_t data_offset = 0;
};

inline bool is_npy(std::string_view start) { return start.starts_with("\x93NUMPY"); }

NpyHeader read_npy_header(const std::shared_ptr<const Source>& source);

}  // namespace tensorkeep
