#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <set>

#include "app/model_folder.hpp"
#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/json.hpp"
#include "cli/progress.hpp"
#include "cli/table.hpp"
#include "core/base/text.hpp"
#include "core/base/url.hpp"
#include "core/platform/paths.hpp"
#include "formats/layout/placer.hpp"
#include "stores/locations/location.hpp"

namespace tensorkeep::cli {
namespace {

constexpr std::size_t shown_skips = 20;

std::string as_json(const ConvertArguments& arguments, const std::vector<std::string>& inputs,
                    const ConvertReport& report) {
  const auto describe = [](const ConvertedTensor& tensor) {
    return json::Value{{"name", tensor.name},
                       {"input_name", tensor.input_name},
                       {"dtype", dtype_name(tensor.type.dtype)},
                       {"shape", tensor.type.shape},
                       {"overflowed", tensor.overflowed},
                       {"underflowed", tensor.underflowed}};
  };
  const auto describe_error = [](const QuantizedTensor& weight) {
    return json::Value{{"name", weight.name},           {"scheme", weight.scheme},
                       {"shape", weight.shape},         {"bits", weight.bits},
                       {"rms_error", weight.rms_error}, {"relative_error", weight.relative_error}};
  };
  json::Value fields{{"input", inputs.front()},
                     {"format", report.format},
                     {"output", without_secrets(arguments.output)},
                     {"dry_run", arguments.options.dry_run},
                     {"bytes", report.bytes},
                     {"deselected", report.deselected},
                     {"unsafe_imports", report.unsafe_imports},
                     {"copied", report.copied},
                     {"written", report.written},
                     {"skipped", json::reasons(report.skipped)},
                     {"left_alone", json::reasons(report.left_alone)},
                     {"changed", json::reasons(report.changed)},
                     {"quantized", json::list_of(report.quantized, describe_error)},
                     {"tensors", json::list_of(report.tensors, describe)}};
  if (inputs.size() > 1) fields["inputs"] = inputs;
  return json::text(fields);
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

std::string files_section(std::string_view title, const std::vector<std::string>& names) {
  std::vector<TableRow> rows;
  rows.reserve(names.size());
  for (const std::string& name : names) rows.push_back({printable(name)});
  return section(title, std::move(rows), "<");
}

/// For one pickle that has values beside its tensors. A module's own attributes are no such news.
std::string structure_hint(const ConvertArguments& arguments, const ConvertReport& report) {
  const auto is_value = [](const Skipped& each) {
    return !each.is_tensor && (each.reason.starts_with("a ") || each.reason.starts_with("an ") ||
                               each.reason.starts_with("the value "));
  };
  const bool is_one_pickle = (report.format == "torch" || report.format == "pickle") &&
                             !arguments.input.empty() && !arguments.options.to_torch &&
                             !arguments.input.ends_with(".json") && !is_folder(arguments.input) &&
                             !is_wrapped_name(Location(arguments.input).leaf());
  if (!is_one_pickle || std::ranges::none_of(report.skipped, is_value) ||
      std::ranges::count(report.skipped, "training", &Skipped::name) > 0)
    return {};
  return "\n--keep-structure keeps these values too, so that training can resume from the file\n";
}

/// A layout leaves out hundreds of tensors for one reason, which would hide what else is left out.
std::vector<Skipped> with_many_folded(std::vector<Skipped> skipped) {
  for (const std::string_view reason : {layout::constant_reason, layout::training_reason}) {
    const auto has_it = [&](const Skipped& each) { return each.reason == reason; };
    const auto count = static_cast<std::uint64_t>(std::ranges::count_if(skipped, has_it));
    if (count < 2) continue;
    const std::string first = abbreviate(std::ranges::find_if(skipped, has_it)->name, 40);
    std::erase_if(skipped, has_it);
    skipped.insert(skipped.begin(), {fmt::format("{} and {} more", first, with_commas(count - 1)),
                                     std::string(reason)});
  }
  return skipped;
}

std::string as_text_report(const ConvertArguments& arguments,
                           const std::vector<std::string>& inputs, const ConvertReport& report) {
  const bool dry_run = arguments.options.dry_run;
  const std::string origin = inputs.size() > 1
                                 ? fmt::format("{}", fmt::join(inputs, ", "))
                                 : fmt::format("{} ({})", inputs.front(), report.format);
  std::string text = fmt::format("{} {}: {}, {}, from {}\n", dry_run ? "would write" : "wrote",
                                 printable(without_secrets(arguments.output)),
                                 count_of(report.tensors.size(), "tensor"),
                                 format_bytes(report.bytes), printable(origin));
  if (report.deselected > 0)
    text += "the options leave out " + count_of(report.deselected, "tensor") + "\n";

  std::vector<TableRow> tensors;
  for (const ConvertedTensor& tensor : dry_run ? report.tensors : std::vector<ConvertedTensor>()) {
    tensors.push_back({printable(tensor.name), std::string(dtype_name(tensor.type.dtype)),
                       format_shape(tensor.type.shape)});
  }
  std::vector<TableRow> changed;
  changed.reserve(report.changed.size());
  for (const Note& note : report.changed) changed.push_back({abbreviate(note.name), note.reason});
  return text + section("tensors", std::move(tensors), "<<<") + quantized_section(report, dry_run) +
         files_section("files", report.written) + files_section("copied", report.copied) +
         section("changed", std::move(changed), "<<", shown_skips, "--json") +
         skipped_section(with_many_folded(report.skipped), shown_skips, "--json") +
         structure_hint(arguments, report);
}

void warn_of_losses(const ConvertReport& report) {
  const auto warn_of_count = [&](std::uint64_t ConvertedTensor::* count, std::string_view fate) {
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
  warn_of_count(&ConvertedTensor::overflowed, "out of range, too large for the dtype:");
  warn_of_count(&ConvertedTensor::underflowed, "too small for the dtype, which became 0:");
}

void warn_of_clashes(const ConvertReport& report) {
  std::set<std::string_view> names;
  std::vector<TableRow> rows;
  for (const ConvertedTensor& tensor : report.tensors) {
    const std::string_view name = tensor.input_name;
    const std::size_t mark = name.rfind('#');
    if (mark != std::string_view::npos && names.contains(name.substr(0, mark)))
      rows.push_back({abbreviate(name)});
    names.insert(name);
  }
  if (!rows.empty())
    warn(section("paths that flatten to one name are numbered:", std::move(rows), "<", 5, "--json")
             .substr(1));
}

/// Runs `convert` or `merge` with a progress bar, and prints the report.
int run_conversion(const ConvertArguments& arguments, const std::vector<std::string>& inputs,
                   const std::function<ConvertReport(const ConvertOptions&)>& work) {
  const ConvertReport report = [&] {
    Progress progress;
    ConvertOptions options = arguments.options;
    options.transfer = progress.options();
    return work(options);
  }();
  std::vector<std::string> names;
  names.reserve(inputs.size());
  for (const std::string& input : inputs) names.push_back(without_secrets(input));
  warn_of_imports(fmt::format("{}", fmt::join(names, " or ")), report.unsafe_imports);
  warn_of(report.left_alone);
  warn_of_losses(report);
  warn_of_clashes(report);
  print_beside(arguments.output, arguments.json ? as_json(arguments, names, report)
                                                : as_text_report(arguments, names, report));
  return exit_success;
}

}  // namespace

int convert(const ConvertArguments& arguments) {
  return run_conversion(arguments, {arguments.input}, [&](const ConvertOptions& options) {
    return tensorkeep::convert(platform::path_of(arguments.input),
                               platform::path_of(arguments.output), options);
  });
}

int merge(const MergeArguments& arguments) {
  std::vector<std::filesystem::path> inputs(arguments.inputs.size());
  std::ranges::transform(arguments.inputs, inputs.begin(), platform::path_of);
  return run_conversion(arguments.conversion, arguments.inputs, [&](const ConvertOptions& options) {
    return tensorkeep::merge(inputs, platform::path_of(arguments.conversion.output),
                             arguments.merging, options);
  });
}

}  // namespace tensorkeep::cli
