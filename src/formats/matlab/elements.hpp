#pragma once

#include <bit>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "formats/containers/cursor.hpp"
#include "formats/matlab/arrays.hpp"

// The tagged elements of versions 5 to 7.
namespace tensorkeep::matlab {

inline constexpr std::uint64_t tag_bytes = 8;
inline constexpr std::uint32_t matrix_tag = 14;
inline constexpr std::uint32_t compressed_tag = 15;

/// A numeric, logical or sparse array.
struct Array {
  std::string path;
  ArrayType type;
  bool is_sparse = false;
  /// The elements that hold its values.
  Range values;
};

/// Shows `visit` the arrays of the variable whose tag is at `cursor`, and lists in `out` whatever
/// else it holds. Leaves `cursor` after the variable.
void for_each_array(Cursor& cursor, std::endian byte_order, Collector& out,
                    const std::function<void(Array)>& visit);

/// The variable whose tag is at `cursor`, if it is one full array. Reads only its header.
std::optional<Array> as_full_array(Cursor& cursor, std::endian byte_order);

Parts read_parts(const SourcePtr& source, std::endian byte_order, const Array& array,
                 const std::shared_ptr<DecodeCache>& cache);

}  // namespace tensorkeep::matlab
