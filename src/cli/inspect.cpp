#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>

#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/name_tree.hpp"
#include "tensorkeep/open.hpp"

namespace tensorkeep::cli {
namespace {

// Without --all, the output stays short enough to read.
constexpr std::size_t shown_metadata_keys = 20;
constexpr std::size_t shown_metadata_bytes = 100;
constexpr std::size_t shown_tree_rows = 200;

struct Totals {
  std::uint64_t tensors = 0;
  std::uint64_t parameters = 0;
  std::uint64_t bytes = 0;

  void add(const Tensor& tensor) {
    ++tensors;
    parameters += tensor.type().elements();
    bytes += tensor.bytes();
  }
};

struct Summary {
  std::string file;
  std::string format;
  std::vector<ModelFile> files;
  Checkpoint checkpoint;
  std::uint64_t file_bytes = 0;
  Totals totals;
  std::map<DType, Totals, std::greater<>> by_dtype;
};

Summary summarise(const std::string& path) {
  Model model = open_model(path);
  Summary summary{path, model.format, model.files, std::move(model.checkpoint)};
  for (const ModelFile& file : summary.files) summary.file_bytes += file.bytes;
  for (const auto& [name, tensor] : summary.checkpoint.tensors) {
    summary.totals.add(tensor);
    summary.by_dtype[tensor.dtype()].add(tensor);
  }
  return summary;
}

std::string section(std::string_view title, std::vector<TableRow> rows, std::string_view alignment,
                    std::size_t shown) {
  if (rows.empty()) return "";
  std::string rest;
  if (rows.size() > shown) {
    rest = fmt::format("  ... and {} more; --all lists them\n", with_commas(rows.size() - shown));
    rows.resize(shown);
  }
  return fmt::format("\n{}\n{}{}", title, format_table(rows, alignment), rest);
}

std::string where(const Summary& summary) {
  if (summary.files.size() > 1) return ", in " + count_of(summary.files.size(), "shard");
  const std::string& file = summary.files.front().name;
  return file == summary.file ? "" : ", in " + printable(file);
}

std::string as_text_report(const Summary& summary, bool all) {
  const auto unless_all = [&](std::size_t limit) { return all ? std::string::npos : limit; };
  std::string text = printable(summary.file) + "\n";
  text += format_table({{"format", summary.format + where(summary)},
                        {"size", fmt::format("{} ({} bytes)", format_bytes(summary.file_bytes),
                                             with_commas(summary.file_bytes))},
                        {"tensors", with_commas(summary.totals.tensors)},
                        {"parameters", with_commas(summary.totals.parameters)}},
                       "<<");

  std::vector<TableRow> dtypes;
  dtypes.reserve(summary.by_dtype.size());
  for (const auto& [dtype, totals] : summary.by_dtype) {
    dtypes.push_back({std::string(dtype_name(dtype)), count_of(totals.tensors, "tensor"),
                      count_of(totals.parameters, "parameter"), format_bytes(totals.bytes)});
  }
  text += section("dtypes", std::move(dtypes), "<>>>", dtype_count);

  std::vector<TableRow> metadata;
  const std::size_t width = unless_all(shown_metadata_bytes);
  for (const auto& [key, value] : summary.checkpoint.metadata.value_or(Metadata())) {
    metadata.push_back({abbreviate(key, width), abbreviate(value, width)});
  }
  text += section("metadata", std::move(metadata), "<<", unless_all(shown_metadata_keys));

  std::vector<TableRow> skipped;
  skipped.reserve(summary.checkpoint.skipped.size());
  for (const auto& [name, reason] : summary.checkpoint.skipped) {
    skipped.push_back({abbreviate(name, width), reason});
  }
  text += section("left out", std::move(skipped), "<<", unless_all(shown_metadata_keys));

  const TensorMap& tensors = summary.checkpoint.tensors;
  return text + section("tensors", all ? flat_list(tensors) : folded_tree(tensors), "<<<>",
                        unless_all(shown_tree_rows));
}

std::string json_block(std::string_view brackets, const std::vector<std::string>& items) {
  if (items.empty()) return std::string(brackets);
  return fmt::format("{}\n    {}\n  {}", brackets[0], fmt::join(items, ",\n    "), brackets[1]);
}

std::string metadata_json(const std::optional<Metadata>& metadata) {
  if (!metadata) return "null";
  std::vector<std::string> pairs;
  for (const auto& [key, value] : *metadata) {
    pairs.push_back(printable_json_string(key) + ": " + printable_json_string(value));
  }
  return json_block("{}", pairs);
}

std::string as_json_report(const Summary& summary) {
  std::vector<std::string> dtypes;
  dtypes.reserve(summary.by_dtype.size());
  for (const auto& [dtype, totals] : summary.by_dtype) {
    dtypes.push_back(fmt::format(R"("{}": {{"tensors": {}, "parameters": {}, "bytes": {}}})",
                                 dtype_name(dtype), totals.tensors, totals.parameters,
                                 totals.bytes));
  }
  std::vector<std::string> tensors;
  for (const auto& [name, tensor] : summary.checkpoint.tensors) {
    tensors.push_back(fmt::format(R"({{"name": {}, "dtype": "{}", "shape": [{}], "bytes": {}}})",
                                  printable_json_string(name), dtype_name(tensor.dtype()),
                                  fmt::join(tensor.shape(), ", "), tensor.bytes()));
  }
  std::vector<std::string> files;
  files.reserve(summary.files.size());
  for (const ModelFile& file : summary.files) files.push_back(printable_json_string(file.name));
  std::vector<std::string> skipped;
  skipped.reserve(summary.checkpoint.skipped.size());
  for (const auto& [name, reason] : summary.checkpoint.skipped) {
    skipped.push_back(fmt::format(R"({{"name": {}, "reason": {}}})", printable_json_string(name),
                                  printable_json_string(reason)));
  }
  return fmt::format(R"({{
  "file": {},
  "format": "{}",
  "files": {},
  "bytes": {},
  "parameters": {},
  "dtypes": {},
  "metadata": {},
  "skipped": {},
  "tensors": {}
}}
)",
                     printable_json_string(summary.file), summary.format, json_block("[]", files),
                     summary.file_bytes, summary.totals.parameters, json_block("{}", dtypes),
                     metadata_json(summary.checkpoint.metadata), json_block("[]", skipped),
                     json_block("[]", tensors));
}

}  // namespace

int inspect(const InspectArguments& arguments) {
  const Summary summary = summarise(arguments.file);
  print(arguments.json ? as_json_report(summary) : as_text_report(summary, arguments.all));
  return exit_success;
}

}  // namespace tensorkeep::cli
