#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/text/rows.hpp"
#include "formats/text/sample.hpp"

namespace tensorkeep::text {

struct Layout {
  RowFormat format;
  /// Where the first row starts.
  Place start;
  /// What word2vec's first line says.
  std::optional<std::uint64_t> promised_rows;
  /// The line that names the columns of numbers, and how many cells come before those names.
  std::optional<std::string> header;
  std::uint64_t cells_before_names = 0;
  /// The other lines above the first row.
  std::vector<SampleLine> preamble;
};

/// Throws `invalid_argument`, naming an option, where the text can be read in two ways, and
/// `corrupt` if the sample is no table.
Layout find_layout(const Sample& sample, const TextOptions& options);

}  // namespace tensorkeep::text
