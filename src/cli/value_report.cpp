#include "cli/value_report.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "cli/json.hpp"
#include "cli/table.hpp"
#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"

namespace tensorkeep::cli {
namespace {

std::string bars(const ValueStatistics& values) {
  constexpr std::array<std::string_view, 9> heights{" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
  const std::uint64_t tallest = std::ranges::max(values.histogram);
  if (tallest == 0) return {};
  std::string text = "|";
  for (const std::uint64_t count : values.histogram) text += heights[divide_up(count * 8, tallest)];
  return text + "|";
}

}  // namespace

std::string statistics_section(const TensorMap& tensors,
                               const std::vector<ValueStatistics>& values) {
  std::vector<TableRow> rows{{"", "min", "max", "mean", "deviation", "NaN", "inf", "histogram"}};
  for (std::size_t index = 0; index < values.size(); ++index) {
    const ValueStatistics& each = values[index];
    const auto number = [&](double value) {
      return each.finite > 0 ? fmt::format("{:.4g}", value) : "-";
    };
    rows.push_back({printable(tensors[index].name), number(each.minimum), number(each.maximum),
                    number(each.mean), number(each.deviation), with_commas(each.nans),
                    with_commas(each.infinities), bars(each)});
  }
  return section("values", std::move(rows), "<>>>>>><");
}

json::Value statistics_json(const ValueStatistics& values) {
  const auto number = [&](double value) {
    return values.finite > 0 ? json::Value(value) : json::Value();
  };
  return json::Value{{"min", number(values.minimum)},
                     {"max", number(values.maximum)},
                     {"mean", number(values.mean)},
                     {"std", number(values.deviation)},
                     {"nan", values.nans},
                     {"inf", values.infinities},
                     {"histogram", values.histogram}};
}

}  // namespace tensorkeep::cli
