#include <fmt/format.h>

#include <set>

#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/json.hpp"
#include "cli/progress.hpp"
#include "cli/table.hpp"
#include "core/base/text.hpp"
#include "core/base/url.hpp"

namespace tensorkeep::cli {
namespace {

constexpr std::size_t shown_skips = 20;

std::string as_json(const ConvertArguments& arguments, const ConvertReport& report) {
  const auto describe = [](const ConvertedTensor& tensor) {
    return json::row({{"name", json::text(tensor.name)},
                      {"input_name", json::text(tensor.input_name)},
                      {"dtype", json::text(dtype_name(tensor.type.dtype))},
                      {"shape", json::counts(tensor.type.shape)},
                      {"overflowed", json::count(tensor.overflowed)},
                      {"underflowed", json::count(tensor.underflowed)}});
  };
  const auto describe_error = [](const QuantizedTensor& weight) {
    return json::row({{"name", json::text(weight.name)},
                      {"scheme", json::text(weight.scheme)},
                      {"shape", json::counts(weight.shape)},
                      {"bits", json::number(weight.bits)},
                      {"rms_error", json::number(weight.rms_error)},
                      {"relative_error", json::number(weight.relative_error)}});
  };
  return json::object({{"input", json::text(without_secrets(arguments.input))},
                       {"format", json::text(report.format)},
                       {"output", json::text(without_secrets(arguments.output))},
                       {"dry_run", json::boolean(arguments.options.dry_run)},
                       {"bytes", json::count(report.bytes)},
                       {"deselected", json::count(report.deselected)},
                       {"unsafe_imports", json::list_of(report.unsafe_imports, json::text)},
                       {"copied", json::list_of(report.copied, json::text)},
                       {"skipped", json::skipped(report.skipped)},
                       {"quantized", json::list_of(report.quantized, describe_error)},
                       {"tensors", json::list_of(report.tensors, describe)}}) +
         "\n";
}

std::string quantized_section(const ConvertReport& report, bool dry_run) {
  std::vector<TableRow> rows;
  for (const QuantizedTensor& weight : report.quantized) {
    rows.push_back(
        {printable(weight.name), weight.scheme, fmt::format("{:.3g} bits", weight.bits)});
    if (dry_run) continue;
    rows.back().push_back(fmt::format("{:.2e}", weight.rms_error));
    rows.back().push_back(fmt::format("{:.2f}%", 100 * weight.relative_error));
  }
  return section(
      dry_run ? "quantized" : "quantized, with the RMS error and its share of the values",
      std::move(rows), "<<>>>");
}

std::string as_text_report(const ConvertArguments& arguments, const ConvertReport& report) {
  const bool dry_run = arguments.options.dry_run;
  std::string text = fmt::format(
      "{} {}: {}, {}, from {} ({})\n", dry_run ? "would write" : "wrote",
      printable(without_secrets(arguments.output)), count_of(report.tensors.size(), "tensor"),
      format_bytes(report.bytes), printable(without_secrets(arguments.input)), report.format);
  if (report.deselected > 0)
    text += "the options leave out " + count_of(report.deselected, "tensor") + "\n";

  std::vector<TableRow> tensors;
  for (const ConvertedTensor& tensor : dry_run ? report.tensors : std::vector<ConvertedTensor>()) {
    tensors.push_back({printable(tensor.name), std::string(dtype_name(tensor.type.dtype)),
                       format_shape(tensor.type.shape)});
  }
  std::vector<TableRow> copied;
  copied.reserve(report.copied.size());
  for (const std::string& name : report.copied) copied.push_back({printable(name)});
  return text + section("tensors", std::move(tensors), "<<<") + quantized_section(report, dry_run) +
         section("copied", std::move(copied), "<") +
         skipped_section(report.skipped, shown_skips, "--json");
}

void warn_of_losses(const ConvertReport& report) {
  const auto warn_of = [&](std::uint64_t ConvertedTensor::* count, std::string_view fate) {
    std::uint64_t total = 0;
    std::vector<TableRow> rows;
    for (const ConvertedTensor& tensor : report.tensors) {
      total += tensor.*count;
      if (tensor.*count > 0) rows.push_back({abbreviate(tensor.name), with_commas(tensor.*count)});
    }
    if (total == 0) return;
    const std::string title = fmt::format("the cast found {} {}", count_of(total, "value"), fate);
    warn(section(title, std::move(rows), "<>", 5, "--json").substr(1));
  };
  warn_of(&ConvertedTensor::overflowed, "out of range, too large for the dtype:");
  warn_of(&ConvertedTensor::underflowed, "too small for the dtype, which became 0:");
}

void warn_of_clashes(const ConvertReport& report) {
  std::set<std::string_view> names;
  std::vector<TableRow> rows;
  for (const ConvertedTensor& tensor : report.tensors) {
    const std::string_view name = tensor.input_name;
    if (names.contains(name.substr(0, name.rfind('#')))) rows.push_back({abbreviate(name)});
    names.insert(name);
  }
  if (!rows.empty())
    warn(section("paths that flatten to one name are numbered:", std::move(rows), "<", 5, "--json")
             .substr(1));
}

}  // namespace

int convert(const ConvertArguments& arguments) {
  const ConvertReport report = [&] {
    Progress progress;
    ConvertOptions options = arguments.options;
    options.transfer = progress.options();
    return tensorkeep::convert(arguments.input, arguments.output, options);
  }();
  warn_of_imports(without_secrets(arguments.input), report.unsafe_imports);
  warn_of_losses(report);
  warn_of_clashes(report);
  print_beside(arguments.output,
               arguments.json ? as_json(arguments, report) : as_text_report(arguments, report));
  return exit_success;
}

}  // namespace tensorkeep::cli
