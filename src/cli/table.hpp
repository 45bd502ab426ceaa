#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tensorkeep::cli {

using TableRow = std::vector<std::string>;

/// Indented rows with their columns lined up. `alignment` has '<' or '>' for each column.
/// Cells must already be printable.
std::string format_table(const std::vector<TableRow>& rows, std::string_view alignment);

}  // namespace tensorkeep::cli
