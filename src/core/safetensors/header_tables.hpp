#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "tensorkeep/bytes.hpp"
#include "tensorkeep/dtype.hpp"
#include "tensorkeep/source.hpp"

namespace tensorkeep {

inline constexpr std::uint64_t length_prefix_bytes = 8;
inline constexpr std::string_view metadata_key = "__metadata__";

/// A header's content in a few flat arrays, so that no tensor costs an allocation. 32-bit
/// positions suffice because a header can never pass 2 GB.
struct HeaderTables {
  struct Stretch {
    std::uint32_t first = 0;
    std::uint32_t count = 0;
  };
  struct TensorRow {
    Stretch name;
    Stretch shape;
    std::uint64_t begin = 0;
    std::uint64_t end = 0;
    DType dtype = DType::u8;
  };
  struct MetadataRow {
    Stretch key;
    Stretch value;
  };

  std::string_view text(Stretch stretch) const {
    return {strings.data() + stretch.first, stretch.count};
  }
  std::span<const std::uint64_t> shape(const TensorRow& row) const {
    return std::span(dimensions).subspan(row.shape.first, row.shape.count);
  }

  std::vector<char> strings;
  std::vector<std::uint64_t> dimensions;
  std::vector<TensorRow> tensors;
  std::vector<MetadataRow> metadata;
  bool has_metadata = false;
  std::vector<std::uint32_t> by_name;
  std::uint64_t data_offset = 0;
};

/// Checks that the range is strict JSON of a header's form, and lists what it says, as it says it.
HeaderTables parse_header_json(const Source& source, Range header);

/// Checks the tables against each other and the file. Afterwards names are unique, `tensors` is
/// in the order of the data, and `by_name` is filled.
void validate(HeaderTables& tables, std::uint64_t file_size);

}  // namespace tensorkeep
