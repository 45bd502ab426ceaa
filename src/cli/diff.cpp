#include <fmt/format.h>

#include <algorithm>

#include "app/selection.hpp"
#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/json.hpp"
#include "cli/progress.hpp"
#include "cli/table.hpp"
#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/base/url.hpp"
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
    return json::row(
        {{"dtype", json::text(dtype_name(each.dtype))}, {"shape", json::counts(each.shape)}});
  };
  const auto describe = [&](const TensorDiff& each) {
    json::Fields fields{{"name", json::text(each.name)},
                        {"equal", json::boolean(each.agrees)},
                        {"a", type(each.left)},
                        {"b", type(each.right)}};
    if (each.compared) {
      fields.insert(fields.end(), {{"mismatches", json::count(each.mismatches)},
                                   {"max_absolute_error", json::number(each.max_absolute)},
                                   {"max_relative_error", json::number(each.max_relative)}});
    }
    return json::row(fields);
  };
  return json::object(
             {{"a", json::text(without_secrets(arguments.left))},
              {"b", json::text(without_secrets(arguments.right))},
              {"equal", json::boolean(result.agrees())},
              {"max_absolute_error", json::number(largest(result, &TensorDiff::max_absolute))},
              {"max_relative_error", json::number(largest(result, &TensorDiff::max_relative))},
              {"only_in_a", json::list_of(result.only_left, json::text)},
              {"only_in_b", json::list_of(result.only_right, json::text)},
              {"tensors", json::list_of(result.tensors, describe)}}) +
         "\n";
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

Checkpoint open_left(const DiffArguments& arguments) {
  ConvertOptions options = arguments.selection;
  if (options.root.empty() && options.include.empty() && options.exclude.empty() &&
      options.rename.empty())
    return tensorkeep::open(arguments.left, arguments.input);
  // Whether an unreadable tensor matters depends on the selection.
  OpenOptions lenient = options.input = arguments.input;
  lenient.skip_unsupported = true;
  const Checkpoint all = tensorkeep::open(arguments.left, lenient);
  return with_file(arguments.left, [&] { return select(all, options).checkpoint; });
}

}  // namespace

int diff(const DiffArguments& arguments) {
  const Checkpoint left = open_left(arguments);
  const Checkpoint right = tensorkeep::open(arguments.right, arguments.input);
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
