#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tensorkeep/checkpoint.hpp"

namespace tensorkeep::cli {

using TableRow = std::vector<std::string>;

/// Indented rows with their columns lined up. `alignment` has '<' or '>' for each column.
/// Cells must already be printable.
std::string format_table(const std::vector<TableRow>& rows, std::string_view alignment);

/// A blank line, a title and up to `shown` rows; nothing if there are no rows. `option` lists the
/// rest.
std::string section(std::string_view title, std::vector<TableRow> rows, std::string_view alignment,
                    std::size_t shown = std::string::npos, std::string_view option = "--all");
std::string skipped_section(const std::vector<Skipped>& skipped, std::size_t shown,
                            std::string_view option);

}  // namespace tensorkeep::cli
