#include "cli/table.hpp"

#include <algorithm>
#include <map>

#include <fmt/format.h>

#include "core/base/text.hpp"

namespace tensorkeep::cli {
namespace {

// One very long cell must not widen every row.
constexpr std::size_t widest_column = 100;

std::size_t width_of(std::string_view cell) {
  return static_cast<std::size_t>(std::ranges::count_if(
      cell, [](char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) != 0x80; }));
}

}  // namespace

std::string format_table(const std::vector<TableRow>& rows, std::string_view alignment) {
  std::vector<std::size_t> widths(alignment.size());
  for (const TableRow& row : rows) {
    for (std::size_t column = 0; column < row.size(); ++column) {
      const std::size_t width = width_of(row[column]);
      if (width <= widest_column) widths[column] = std::max(widths[column], width);
    }
  }
  std::string text;
  for (const TableRow& row : rows) {
    for (std::size_t column = 0; column < row.size(); ++column) {
      const std::size_t padding = widths[column] - std::min(widths[column], width_of(row[column]));
      text.append(alignment[column] == '>' ? 2 + padding : 2, ' ');
      text += row[column];
      if (alignment[column] == '<') text.append(padding, ' ');
    }
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

std::string section(std::string_view title, std::vector<TableRow> rows, std::string_view alignment,
                    std::size_t shown, std::string_view option) {
  if (rows.empty()) return "";
  std::string rest;
  if (rows.size() > shown) {
    rest =
        fmt::format("  ... and {} more; {} lists them\n", with_commas(rows.size() - shown), option);
    rows.resize(shown);
  }
  return fmt::format("\n{}\n{}{}", title, format_table(rows, alignment), rest);
}

std::string skipped_section(const std::vector<Skipped>& skipped, std::size_t shown,
                            std::string_view option) {
  std::vector<const Skipped*> order;
  order.reserve(skipped.size());
  std::map<std::string_view, std::size_t> uses;
  for (const Skipped& entry : skipped) {
    order.push_back(&entry);
    if (skipped.size() > shown) ++uses[entry.reason];
  }
  // Tensors come first, and then the rarer reasons, so that a long list cannot hide them.
  std::ranges::stable_sort(order, {}, [&](const Skipped* entry) {
    return std::pair(!entry->is_tensor, uses[entry->reason]);
  });
  std::vector<TableRow> rows;
  rows.reserve(order.size());
  for (const Skipped* entry : order) rows.push_back({abbreviate(entry->name), entry->reason});
  return section("left out", std::move(rows), "<<", shown, option);
}

}  // namespace tensorkeep::cli
