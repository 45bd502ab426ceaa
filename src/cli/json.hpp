#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorkeep/checkpoint.hpp"

// Each function returns JSON text that is safe on a terminal, and takes such text for its parts.
namespace tensorkeep::cli::json {

using Fields = std::vector<std::pair<std::string, std::string>>;

std::string text(std::string_view value);
inline std::string count(std::uint64_t value) { return std::to_string(value); }
inline std::string boolean(bool value) { return value ? "true" : "false"; }
/// JSON has no infinity, so that is null.
std::string number(double value);
/// On one line.
std::string row(const Fields& fields);
std::string counts(std::span<const std::uint64_t> values);
/// With a line for each item.
std::string object(const Fields& fields);
std::string list(const std::vector<std::string>& items);

template <class Items, class Describe>
std::string list_of(const Items& items, const Describe& describe) {
  std::vector<std::string> described;
  described.reserve(items.size());
  for (const auto& item : items) described.push_back(describe(item));
  return list(described);
}

std::string metadata(const std::optional<Metadata>& metadata);
std::string skipped(const std::vector<Skipped>& entries);

}  // namespace tensorkeep::cli::json
