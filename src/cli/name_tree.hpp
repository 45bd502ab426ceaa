#pragma once

#include <string_view>
#include <vector>

#include "cli/table.hpp"
#include "tensorkeep/checkpoint.hpp"

namespace tensorkeep::cli {

/// Orders runs of digits by their value, so "h.2" comes before "h.10".
bool natural_less(std::string_view left, std::string_view right);

struct Listed {
  std::string_view name;
  /// A dtype, or a scheme of quantization.
  std::string type;
  const Shape* shape;
  std::uint64_t bytes;
};

/// The tensors. With `as_weights`, each quantized weight stands in the place of its parts.
std::vector<Listed> listing_of(const Checkpoint& checkpoint, bool as_weights);

/// Rows of name, type, shape and size that show the names as a tree, split at dots. Numbered
/// siblings with the same content share one branch.
std::vector<TableRow> folded_tree(const std::vector<Listed>& tensors);

/// The same columns, with one row for each tensor under its full name.
std::vector<TableRow> flat_list(std::vector<Listed> tensors);

}  // namespace tensorkeep::cli
