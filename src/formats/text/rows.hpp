#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "formats/text/cells.hpp"
#include "formats/text/lines.hpp"

namespace tensorkeep::text {

/// What comes before the numbers of each row.
enum class Labels : std::uint8_t { none, cells, words };

/// How each row of a table is written.
struct RowFormat {
  Dialect dialect;
  Labels labels = Labels::none;
  /// How many columns hold numbers.
  std::uint64_t columns = 0;
  bool ends_with_separator = false;

  std::uint64_t cells() const { return columns + (labels == Labels::none ? 0 : 1); }
};

enum class LineKind : std::uint8_t {
  /// Blank, or a comment.
  ignored,
  /// Only separators, as many as a row has.
  empty_row,
  row,
};

LineKind kind_of(const Line& line, const RowFormat& format);

std::string label_of(const Line& line, const RowFormat& format);

/// Fills `out`, which has a place for each column. An empty cell is NaN. Throws `corrupt`, with the
/// line and column, for a word or for the wrong number of cells.
void parse_row(const Line& line, const RowFormat& format, std::span<double> out);

}  // namespace tensorkeep::text
