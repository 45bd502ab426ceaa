#include "tensorkeep/scan.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/json.hpp"
#include "cli/table.hpp"
#include "core/base/text.hpp"

namespace tensorkeep::cli {
namespace {

json::Value text_or_null(const std::string& text) {
  return text.empty() ? json::Value() : json::Value(text);
}

json::Value scan_as_json(const ScanReport& report) {
  const auto describe = [](const PickleImport& each) {
    return json::Value{{"name", each.name},
                       {"called", each.called},
                       {"harmless", each.harmless},
                       {"where", each.where}};
  };
  return json::Value{{"file", report.file},
                     {"format", text_or_null(report.format)},
                     {"harmless", report.is_harmless()},
                     {"error", text_or_null(report.error)},
                     {"imports", json::list_of(report.imports, describe)}};
}

std::string verdict(const ScanReport& report) {
  const auto unknown = std::ranges::count(report.imports, false, &PickleImport::harmless);
  if (unknown > 0)
    return "UNSAFE: " + count_of(static_cast<std::uint64_t>(unknown), "import") +
           " not known to be harmless";
  if (!report.error.empty()) return "UNKNOWN: it cannot be read to the end";
  return report.imports.empty() ? "ok, it imports nothing" : "ok, it imports only what is harmless";
}

std::string as_text_report(const ScanReport& report) {
  std::vector<TableRow> rows;
  for (const bool harmless : {false, true}) {
    for (const PickleImport& each : report.imports) {
      if (each.harmless != harmless) continue;
      rows.push_back({harmless ? "ok" : "UNSAFE", each.called ? "calls" : "imports",
                      abbreviate(each.name),
                      harmless || each.where == report.file ? "" : "in " + printable(each.where)});
    }
  }
  return fmt::format("{}: {}\n{}", printable(report.file), verdict(report),
                     format_table(rows, "<<<<"));
}

}  // namespace

int scan(const ScanArguments& arguments) {
  std::vector<ScanReport> reports;
  for (const std::string& path : arguments.files) {
    for (ScanReport& report : tensorkeep::scan(path)) {
      if (!arguments.json) print(as_text_report(report));
      if (!report.error.empty()) print_error(report.error);
      reports.push_back(std::move(report));
    }
  }
  if (arguments.json) print(json::text(json::list_of(reports, scan_as_json)));
  return std::ranges::all_of(reports, &ScanReport::is_harmless) ? exit_success : exit_failure;
}

}  // namespace tensorkeep::cli
