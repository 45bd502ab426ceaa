#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>

#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/json.hpp"
#include "cli/name_tree.hpp"
#include "cli/progress.hpp"
#include "cli/value_report.hpp"
#include "core/base/text.hpp"
#include "core/base/url.hpp"
#include "core/platform/paths.hpp"
#include "core/safetensors/shard_names.hpp"
#include "formats/layout/placer.hpp"
#include "models/derive/history.hpp"
#include "tensorkeep/open.hpp"

namespace tensorkeep::cli {
namespace {

// Without --all, the output stays short enough to read.
constexpr std::size_t shown_metadata_keys = 20;
constexpr std::size_t shown_metadata_bytes = 100;
constexpr std::size_t shown_tree_rows = 200;
constexpr std::size_t shown_constants = 5;

struct Totals {
  std::uint64_t tensors = 0;
  std::uint64_t parameters = 0;
  std::uint64_t bytes = 0;

  void add(const Shape& shape, std::uint64_t size) {
    ++tensors;
    parameters += element_count(shape);
    bytes += size;
  }
};

struct Summary {
  std::string file;
  std::string format;
  std::vector<ModelFile> files;
  Checkpoint checkpoint;
  std::vector<std::string> components;
  std::uint64_t file_bytes = 0;
  Totals totals;
  /// A quantized weight counts once, under its scheme.
  std::map<DType, Totals, std::greater<>> by_dtype;
  std::map<std::string, Totals> by_scheme;
  /// For each tensor, if they were asked for.
  std::vector<ValueStatistics> values;
  /// The shapes, axes and texts of a graph, which would bury its weights.
  std::set<std::string> constants;
  /// Its files may then be several models.
  bool is_in_archive = false;
};

Summary summarise(const std::string& path, Model model) {
  Summary summary{path, model.format, model.files, std::move(model.checkpoint)};
  summary.is_in_archive = history_of(model).input.is_in_archive;
  if (const auto& roles = history_of(model).input.roles; roles && roles->constants)
    summary.constants = roles->constants(roles->tensors);
  for (const Component& component : model.components) summary.components.push_back(component.name);
  for (const ModelFile& file : summary.files) summary.file_bytes += file.bytes;
  std::set<std::string_view> parts;
  for (const QuantizedWeight& weight : summary.checkpoint.quantized) {
    summary.totals.add(weight.type.shape, weight.stored_bytes);
    summary.by_scheme[weight.scheme].add(weight.type.shape, weight.stored_bytes);
    parts.insert(weight.parts.begin(), weight.parts.end());
  }
  for (const auto& [name, tensor] : summary.checkpoint.tensors) {
    if (parts.contains(name)) continue;
    summary.totals.add(tensor.shape(), tensor.bytes());
    summary.by_dtype[tensor.dtype()].add(tensor.shape(), tensor.bytes());
  }
  return summary;
}

std::string where(const Summary& summary) {
  if (!summary.components.empty())
    return ", a pipeline of " + abbreviate(fmt::format("{}", fmt::join(summary.components, ", ")));
  if (summary.files.size() > 1) {
    const auto is_shard = [&](const ModelFile& file) {
      return !summary.is_in_archive || shard_stem(file.name.substr(file.name.rfind('/') + 1));
    };
    const bool are_shards = (summary.format == "safetensors" || summary.format == "torch") &&
                            std::ranges::all_of(summary.files, is_shard);
    return ", in " + count_of(summary.files.size(), are_shards ? "shard" : "file");
  }
  const std::string& file = summary.files.front().name;
  return file == summary.file ? "" : ", in " + printable(file);
}

/// Takes a graph's constants out of both lists, and gives one line in their place.
std::string fold_constants(const std::set<std::string>& constants, std::vector<Listed>& tensors,
                           std::vector<Skipped>& skipped) {
  const auto is_constant = [&](const Listed& each) {
    return constants.contains(std::string(each.name));
  };
  const auto is_text = [&](const Skipped& each) {
    return !each.is_tensor && constants.contains(each.name);
  };
  const auto count = static_cast<std::uint64_t>(std::ranges::count_if(tensors, is_constant) +
                                                std::ranges::count_if(skipped, is_text));
  if (count <= shown_constants || std::ranges::all_of(tensors, is_constant)) return {};
  std::uint64_t bytes = 0;
  for (const Listed& each : tensors) bytes += is_constant(each) ? each.bytes : 0;
  std::erase_if(tensors, is_constant);
  std::erase_if(skipped, is_text);
  return fmt::format("  and {} of the graph, such as shapes and axes ({}); --all lists them\n",
                     count_of(count, "constant"), format_bytes(bytes));
}

std::string as_text_report(const Summary& summary, bool all) {
  const auto unless_all = [&](std::size_t limit) { return all ? std::string::npos : limit; };
  std::string text = printable(summary.file) + "\n";
  text += format_table({{"format", summary.format + where(summary)},
                        {"size", fmt::format("{} ({} bytes)", format_bytes(summary.file_bytes),
                                             with_commas(summary.file_bytes))},
                        {"tensors", with_commas(summary.checkpoint.tensors.size())},
                        {"parameters", with_commas(summary.totals.parameters)}},
                       "<<");

  std::vector<TableRow> dtypes;
  dtypes.reserve(summary.by_dtype.size());
  for (const auto& [dtype, totals] : summary.by_dtype) {
    dtypes.push_back({std::string(dtype_name(dtype)), count_of(totals.tensors, "tensor"),
                      count_of(totals.parameters, "parameter"), format_bytes(totals.bytes)});
  }
  text += section("dtypes", std::move(dtypes), "<>>>", dtype_count);

  std::vector<TableRow> schemes;
  schemes.reserve(summary.by_scheme.size());
  for (const auto& [scheme, totals] : summary.by_scheme) {
    const double bits = 8 * static_cast<double>(totals.bytes) /
                        static_cast<double>(std::max<std::uint64_t>(1, totals.parameters));
    schemes.push_back({scheme, count_of(totals.tensors, "weight"),
                       count_of(totals.parameters, "parameter"), format_bytes(totals.bytes),
                       fmt::format("{:.3g} bits", bits)});
  }
  text += section("quantized", std::move(schemes), "<>>>>");

  std::vector<TableRow> metadata;
  const std::size_t width = unless_all(shown_metadata_bytes);
  for (const auto& [key, value] : summary.checkpoint.metadata.value_or(Metadata())) {
    metadata.push_back({abbreviate(key, width), abbreviate(value, width)});
  }
  text += section("metadata", std::move(metadata), "<<", unless_all(shown_metadata_keys));

  const Checkpoint& checkpoint = summary.checkpoint;
  const TensorMap& tensors = checkpoint.tensors;
  std::vector<Listed> weights = listing_of(checkpoint, true);
  std::vector<Skipped> skipped = checkpoint.skipped;
  const std::string constants = all ? "" : fold_constants(summary.constants, weights, skipped);
  text += skipped_section(skipped, unless_all(shown_metadata_keys), "--all");
  text += section("tensors", all ? flat_list(weights) : folded_tree(weights), "<<<>",
                  unless_all(shown_tree_rows));
  text += constants;
  if (all && weights.size() != tensors.size())
    text += section("stored as", flat_list(listing_of(checkpoint, false)), "<<<>");
  return summary.values.empty() ? text : text + statistics_section(tensors, summary.values);
}

std::string as_json_report(const Summary& summary) {
  json::Value dtypes = json::Value::object();
  for (const auto& [dtype, totals] : summary.by_dtype) {
    append_member(dtypes, std::string(dtype_name(dtype)),
                  json::Value{{"tensors", totals.tensors},
                              {"parameters", totals.parameters},
                              {"bytes", totals.bytes}});
  }
  json::Value tensors = json::Value::array();
  for (const auto& [name, tensor] : summary.checkpoint.tensors) {
    json::Value fields{{"name", name},
                       {"dtype", dtype_name(tensor.dtype())},
                       {"shape", tensor.shape()},
                       {"bytes", tensor.bytes()}};
    if (!summary.values.empty()) fields["stats"] = statistics_json(summary.values[tensors.size()]);
    if (summary.constants.contains(name)) fields["graph_constant"] = true;
    tensors.push_back(std::move(fields));
  }
  const auto describe = [](const QuantizedWeight& weight) {
    return json::Value{{"name", weight.name},          {"scheme", weight.scheme},
                       {"shape", weight.type.shape},   {"bits", weight.bits()},
                       {"bytes", weight.stored_bytes}, {"parts", weight.parts}};
  };
  const auto name_of = [](const ModelFile& file) { return file.name; };
  json::Value report{{"file", summary.file},
                     {"format", summary.format},
                     {"files", json::list_of(summary.files, name_of)},
                     {"bytes", summary.file_bytes},
                     {"parameters", summary.totals.parameters},
                     {"dtypes", std::move(dtypes)},
                     {"metadata", json::metadata(summary.checkpoint.metadata)},
                     {"skipped", json::reasons(summary.checkpoint.skipped)},
                     {"quantized", json::list_of(summary.checkpoint.quantized, describe)},
                     {"tensors", std::move(tensors)}};
  if (!summary.components.empty()) report["components"] = summary.components;
  return json::text(report);
}

}  // namespace

int inspect(const InspectArguments& arguments) {
  OpenOptions options = arguments.input;
  options.skip_unsupported = true;
  Model model = open_model(platform::path_of(arguments.file), options);
  warn_of_imports(without_secrets(arguments.file), model.unsafe_imports);
  warn_of_left_alone(model);
  warn_of_modules(model);
  if (const auto& fault = model.checkpoint.quantization_fault) warn(fault->message() + "\n");
  Summary summary = summarise(without_secrets(arguments.file), std::move(model));
  if (arguments.stats) summary.values = statistics(summary.checkpoint, Progress().options());
  print(arguments.json ? as_json_report(summary) : as_text_report(summary, arguments.all));
  return exit_success;
}

}  // namespace tensorkeep::cli
