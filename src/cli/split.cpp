#include <fmt/format.h>

#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/json.hpp"
#include "cli/progress.hpp"
#include "cli/table.hpp"
#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/base/url.hpp"
#include "core/io/read_text.hpp"
#include "core/platform/paths.hpp"
#include "tensorkeep/remote.hpp"

namespace tensorkeep::cli {
namespace {

json::Value file_as_json(const RankFile& file) {
  return json::Value{{"file", file.name},       {"rank", file.rank},   {"stage", file.stage},
                     {"tensors", file.tensors}, {"bytes", file.bytes}, {"requests", file.requests}};
}

std::string as_text_report(const SplitArguments& arguments, const std::vector<RankFile>& files) {
  std::vector<TableRow> rows{{"file", "stage", "rank", "tensors", "size", "bytes", "requests"}};
  for (const RankFile& file : files) {
    rows.push_back({file.name, with_commas(file.stage), with_commas(file.rank),
                    with_commas(file.tensors), format_bytes(file.bytes), with_commas(file.bytes),
                    with_commas(file.requests)});
  }
  return fmt::format("{} {}: {}\n{}", arguments.options.dry_run ? "would write" : "wrote",
                     printable(without_secrets(arguments.output)), count_of(files.size(), "rank"),
                     format_table(rows, "<>>>>>>"));
}

}  // namespace

int split(const SplitArguments& arguments) {
  const auto [files, skipped] = [&] {
    SplitOptions options = arguments.options;
    if (!arguments.plan.empty()) {
      options.plan = with_file(arguments.plan, [&] {
        return parse_plan(read_text(*open_source(platform::path_of(arguments.plan))));
      });
    }
    Progress progress;
    options.transfer = progress.options();
    return tensorkeep::split(platform::path_of(arguments.input),
                             platform::path_of(arguments.output), options);
  }();
  if (!skipped.empty()) warn(skipped_section(skipped, 10, "inspect").substr(1));
  print(arguments.json ? json::text(json::list_of(files, file_as_json))
                       : as_text_report(arguments, files));
  return exit_success;
}

}  // namespace tensorkeep::cli
