#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "app/open_selection.hpp"
#include "app/weight_names.hpp"
#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/json.hpp"
#include "cli/progress.hpp"
#include "cli/table.hpp"
#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/base/url.hpp"
#include "core/platform/paths.hpp"
#include "models/derive/history.hpp"
#include "tensorkeep/measure.hpp"

namespace tensorkeep::cli {
namespace {

constexpr std::size_t shown_differences = 50;

double largest(const Diff& result, double TensorDiff::* error) {
  double most = 0;
  for (const TensorDiff& each : result.tensors) most = std::max(most, each.*error);
  return most;
}

std::string as_json(const DiffArguments& arguments, const Diff& result) {
  const auto type = [](const TensorType& each) {
    return json::Value{{"dtype", dtype_name(each.dtype)}, {"shape", each.shape}};
  };
  const auto describe = [&](const TensorDiff& each) {
    json::Value fields{{"name", each.name},
                       {"equal", each.agrees},
                       {"a", type(each.left)},
                       {"b", type(each.right)}};
    if (each.compared) {
      fields["mismatches"] = each.mismatches;
      fields["max_absolute_error"] = each.max_absolute;
      fields["max_relative_error"] = each.max_relative;
    }
    return fields;
  };
  return json::text(json::Value{{"a", without_secrets(arguments.left)},
                                {"b", without_secrets(arguments.right)},
                                {"equal", result.agrees()},
                                {"max_absolute_error", largest(result, &TensorDiff::max_absolute)},
                                {"max_relative_error", largest(result, &TensorDiff::max_relative)},
                                {"only_in_a", result.only_left},
                                {"only_in_b", result.only_right},
                                {"tensors", json::list_of(result.tensors, describe)}});
}

std::string differences(const TensorDiff& each) {
  std::vector<std::string> parts;
  if (each.left.shape != each.right.shape) {
    parts.push_back(fmt::format("shapes {} and {}", format_shape(each.left.shape),
                                format_shape(each.right.shape)));
  }
  if (each.left.dtype != each.right.dtype) {
    parts.push_back(
        fmt::format("dtypes {} and {}", dtype_name(each.left.dtype), dtype_name(each.right.dtype)));
  }
  if (each.mismatches > 0) {
    parts.push_back(fmt::format("{}, by up to {:.4g} absolute and {:.4g} relative",
                                count_of(each.mismatches, "value"), each.max_absolute,
                                each.max_relative));
  }
  return fmt::format("{}", fmt::join(parts, "; "));
}

std::string only_in(const std::string& file, const std::vector<std::string>& names) {
  std::vector<TableRow> rows;
  rows.reserve(names.size());
  for (const std::string& name : names) rows.push_back({abbreviate(name)});
  return section("only in " + printable(file), std::move(rows), "<", shown_differences, "--json");
}

std::string as_text_report(const DiffArguments& arguments, const Diff& result) {
  std::vector<TableRow> rows;
  for (const TensorDiff& each : result.tensors) {
    if (!each.agrees) rows.push_back({abbreviate(each.name), differences(each)});
  }
  const std::string summary = fmt::format(
      "{}: {} of {} in common agree; the largest error is {:.4g} absolute and {:.4g} relative\n",
      result.agrees() ? "equal" : "different", with_commas(result.tensors.size() - rows.size()),
      count_of(result.tensors.size(), "tensor"), largest(result, &TensorDiff::max_absolute),
      largest(result, &TensorDiff::max_relative));
  return summary + only_in(without_secrets(arguments.left), result.only_left) +
         only_in(without_secrets(arguments.right), result.only_right) +
         section("different", std::move(rows), "<<", shown_differences, "--json");
}

Model open_side(const std::string& path, const DiffArguments& arguments, bool is_left,
                const std::string& variant) {
  const bool is_selected = is_left || arguments.selects_both;
  ConvertOptions options = arguments.selection;
  options.input = arguments.input;
  options.input.variant = variant;
  if (is_left) options.input.adapters = arguments.left_adapters;
  const bool has_selection = !options.root.empty() || !options.include.empty() ||
                             !options.exclude.empty() || !options.rename.empty() ||
                             !options.layout.empty();
  if (!is_selected || !has_selection) return open_model(platform::path_of(path), options.input);
  return open_selection(path, options);
}

/// A variant is mostly compared with what was converted from it, which has none.
std::pair<Model, Model> open_both(const DiffArguments& arguments) {
  const std::string& variant = arguments.input.variant;
  bool is_lacking = false;
  const auto open = [&](const std::string& path, bool is_left) {
    try {
      return open_side(path, arguments, is_left, variant);
    } catch (const Error& error) {
      if (error.phrase() != no_such_variant || std::exchange(is_lacking, true)) throw;
      return open_side(path, arguments, is_left, "");
    }
  };
  Model left = open(arguments.left, true);
  return {std::move(left), open(arguments.right, false)};
}

void warn_of_both(const Model& left, const Model& right) {
  std::vector<Note> notes = history_of(left).left_alone;
  const std::vector<Note>& others = history_of(right).left_alone;
  notes.insert(notes.end(), others.begin(), others.end());
  remove_repeats(notes);
  warn_of(notes);
  warn_of_modules(left);
  warn_of_modules(right);
}

}  // namespace

int diff(const DiffArguments& arguments) {
  const auto models = open_both(arguments);
  warn_of_both(models.first, models.second);
  const Checkpoint& left = models.first.checkpoint;
  const Checkpoint& right = models.second.checkpoint;
  const Diff result =
      tensorkeep::diff(left, right, {arguments.atol, arguments.rtol, Progress().options()});
  if (const std::size_t others = left.skipped.size() + right.skipped.size(); others > 0) {
    warn("only tensors are compared, and the files hold " + count_of(others, "other value") +
         ". `inspect` lists them\n");
  }
  if (result.tensors.empty() && !result.agrees())
    warn("they have no name in common. --root and --rename change those of the first\n");
  print(arguments.json ? as_json(arguments, result) : as_text_report(arguments, result));
  return result.agrees() ? exit_success : exit_failure;
}

}  // namespace tensorkeep::cli
