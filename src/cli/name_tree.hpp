#pragma once

#include <string_view>
#include <vector>

#include "cli/table.hpp"
#include "tensorkeep/checkpoint.hpp"

namespace tensorkeep::cli {

/// Orders runs of digits by their value, so "h.2" comes before "h.10".
bool natural_less(std::string_view left, std::string_view right);

/// Rows of name, dtype, shape and size that show the names as a tree, split at dots. Numbered
/// siblings with the same content share one branch.
std::vector<TableRow> folded_tree(const TensorMap& tensors);

/// The same columns, with one row for each tensor under its full name.
std::vector<TableRow> flat_list(const TensorMap& tensors);

}  // namespace tensorkeep::cli
