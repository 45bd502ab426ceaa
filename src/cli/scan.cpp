#include "tensorkeep/scan.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/json.hpp"
#include "cli/table.hpp"
#include "core/base/text.hpp"
#include "core/platform/paths.hpp"

namespace tensorkeep::cli {
namespace {

/// An archive of images has many members that are not examined.
constexpr std::size_t members_shown = 10;

json::Value text_or_null(const std::string& text) {
  return text.empty() ? json::Value() : json::Value(text);
}

json::Value scan_as_json(const ScanReport& report) {
  const auto describe_import = [](const PickleImport& each) {
    return json::Value{{"name", each.name},
                       {"called", each.called},
                       {"harmless", each.harmless},
                       {"where", each.where},
                       {"allowed", each.allowed}};
  };
  const auto describe_finding = [](const CodeFinding& each) {
    return json::Value{{"kind", each.kind},   {"name", each.name},   {"loader", each.loader},
                       {"place", each.place}, {"where", each.where}, {"allowed", each.allowed}};
  };
  const auto describe_unexamined = [](const Unexamined& each) {
    return json::Value{{"file", each.file}, {"reason", each.reason}};
  };
  return json::Value{{"file", report.file},
                     {"format", text_or_null(report.format)},
                     {"harmless", report.is_harmless()},
                     {"error", text_or_null(report.error)},
                     {"imports", json::list_of(report.imports, describe_import)},
                     {"verdict", std::string(verdict_name(report.verdict()))},
                     {"checks", report.checks},
                     {"findings", json::list_of(report.findings, describe_finding)},
                     {"not_examined", json::list_of(report.not_examined, describe_unexamined)}};
}

bool is_unsafe(const PickleImport& each) { return !each.harmless && !each.allowed; }

std::uint64_t allowed_in(const ScanReport& report) {
  return static_cast<std::uint64_t>(
      std::ranges::count(report.imports, true, &PickleImport::allowed) +
      std::ranges::count(report.findings, true, &CodeFinding::allowed));
}

std::string scan_headline(const ScanReport& report) {
  std::vector<std::string> causes;
  if (const auto count = std::ranges::count_if(report.imports, is_unsafe))
    causes.push_back(count_of(count, "import") + " not known to be harmless");
  if (const auto count = std::ranges::count(report.findings, false, &CodeFinding::allowed))
    causes.push_back(count_of(count, "finding") + " of code");
  if (!causes.empty()) return fmt::format("UNSAFE: {}", fmt::join(causes, ", "));
  if (!report.error.empty()) return "UNKNOWN: the file cannot be read to the end";
  if (report.checks.empty()) return "not examined: " + report.not_examined.at(0).reason;
  const std::uint64_t allowed = allowed_in(report);
  return fmt::format("ok{} (checked: {})",
                     allowed > 0 ? ", with " + count_of(allowed, "allowed name") : "",
                     fmt::join(report.checks, "; "));
}

/// Such as "in member 'a/data.pkl'"; empty for the file itself.
std::string place_inside(const ScanReport& report, std::string_view where) {
  if (where == report.file) return {};
  if (where.starts_with(report.file + ", ")) where.remove_prefix(report.file.size() + 2);
  return "in " + printable(where);
}

std::string imports_as_text(const ScanReport& report) {
  std::vector<TableRow> rows;
  for (const std::string_view label : {"UNSAFE", "allowed", "ok"}) {
    for (const PickleImport& each : report.imports) {
      if (label != (each.harmless ? "ok" : each.allowed ? "allowed" : "UNSAFE")) continue;
      rows.push_back({std::string(label), each.called ? "calls" : "imports", abbreviate(each.name),
                      each.harmless ? "" : place_inside(report, each.where)});
    }
  }
  std::string text = format_table(rows, "<<<<");
  if (std::ranges::any_of(report.imports, is_unsafe)) {
    text +=
        "  Run by pickle.load and the loaders that use it: joblib.load, torch.load with\n"
        "  weights_only=False, and numpy.load with allow_pickle=True.\n";
  }
  const auto rebuilds_code = [](const PickleImport& each) {
    return each.name.starts_with("cloudpickle.") || each.name.starts_with("dill.");
  };
  if (std::ranges::any_of(report.imports, rebuilds_code)) {
    text +=
        "  cloudpickle and dill rebuild functions from bytecode, which is not examined. To allow\n"
        "  their names is to pass any code in the file.\n";
  }
  return text;
}

std::string scan_as_text(const ScanReport& report) {
  std::string text = fmt::format("{}: {}\n", printable(report.file), scan_headline(report));
  for (const CodeFinding& each : report.findings) {
    text += fmt::format("  {}  {}:{}\n", each.allowed ? "allowed" : "UNSAFE", each.kind,
                        abbreviate(each.name));
    std::vector<std::string> places{abbreviate(each.place), place_inside(report, each.where)};
    std::erase(places, "");
    if (!places.empty()) text += fmt::format("    found:  {}\n", fmt::join(places, ", "));
    text += fmt::format("    run by: {}\n", printable(each.loader));
  }
  text += imports_as_text(report);
  if (report.verdict() == Verdict::not_examined) return text;
  const std::size_t shown = std::min(report.not_examined.size(), members_shown);
  for (const Unexamined& each : std::span(report.not_examined).first(shown))
    text += fmt::format("  not examined  {}: {}\n", printable(each.file), each.reason);
  if (const std::size_t rest = report.not_examined.size() - shown; rest > 0)
    text += fmt::format("  not examined  {} more, which --json lists\n", with_commas(rest));
  return text;
}

std::string scan_summary(const std::vector<ScanReport>& reports) {
  const auto count = [&](Verdict verdict) {
    return with_commas(std::ranges::count(reports, verdict, &ScanReport::verdict));
  };
  std::uint64_t members = 0;
  for (const ScanReport& report : reports)
    members += report.verdict() == Verdict::not_examined ? 0 : report.not_examined.size();
  return fmt::format(
      "{}: {} passed, {} failed, {} not examined{}\n", count_of(reports.size(), "file"),
      count(Verdict::passed), count(Verdict::failed), count(Verdict::not_examined),
      members > 0 ? ". Not examined in archives: " + count_of(members, "member") : "");
}

}  // namespace

int scan(const ScanArguments& arguments) {
  ScanOptions options = arguments.options;
  for (const std::string& file : arguments.allow_files)
    std::ranges::move(read_allowed_names(platform::path_of(file)),
                      std::back_inserter(options.allow));

  std::vector<ScanReport> reports;
  for (const std::string& path : arguments.files) {
    for (ScanReport& report : tensorkeep::scan(platform::path_of(path), options)) {
      if (!arguments.json) print(scan_as_text(report));
      if (!report.error.empty()) print_error(report.error);
      reports.push_back(std::move(report));
    }
  }
  print(arguments.json ? json::text(json::list_of(reports, scan_as_json)) : scan_summary(reports));
  if (!std::ranges::all_of(reports, &ScanReport::is_harmless)) return exit_failure;
  const auto is_whole = [](const ScanReport& report) { return report.not_examined.empty(); };
  return !arguments.strict || std::ranges::all_of(reports, is_whole) ? exit_success
                                                                     : exit_not_examined;
}

}  // namespace tensorkeep::cli
