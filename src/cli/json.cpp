#include "cli/json.hpp"

#include <fmt/format.h>

#include <cmath>

#include "core/base/text.hpp"

namespace tensorkeep::cli::json {
namespace {

std::vector<std::string> pairs(const Fields& fields) {
  std::vector<std::string> items;
  items.reserve(fields.size());
  for (const auto& [key, value] : fields) items.push_back(text(key) + ": " + value);
  return items;
}

std::string block(char open, const std::vector<std::string>& items, char close) {
  std::string lines(1, open);
  for (const std::string& item : items) {
    lines += lines.size() > 1 ? ",\n  " : "\n  ";
    for (const char each : item) {
      lines += each;
      if (each == '\n') lines += "  ";
    }
  }
  return lines + (items.empty() ? "" : "\n") + close;
}

}  // namespace

std::string text(std::string_view value) { return printable_json_string(value); }
std::string number(double value) {
  return std::isfinite(value) ? fmt::format("{}", value) : "null";
}
std::string row(const Fields& fields) {
  return fmt::format("{{{}}}", fmt::join(pairs(fields), ", "));
}
std::string counts(std::span<const std::uint64_t> values) {
  return fmt::format("[{}]", fmt::join(values, ", "));
}
std::string object(const Fields& fields) { return block('{', pairs(fields), '}'); }
std::string list(const std::vector<std::string>& items) { return block('[', items, ']'); }

std::string metadata(const std::optional<Metadata>& metadata) {
  if (!metadata) return "null";
  Fields fields;
  for (const auto& [key, value] : *metadata) fields.emplace_back(key, text(value));
  return object(fields);
}

std::string skipped(const std::vector<Skipped>& entries) {
  return list_of(entries, [](const Skipped& entry) {
    return row({{"name", text(entry.name)}, {"reason", text(entry.reason)}});
  });
}

}  // namespace tensorkeep::cli::json
