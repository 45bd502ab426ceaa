#include <fmt/format.h>
#include <fmt/ranges.h>

#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/json.hpp"
#include "cli/table.hpp"

namespace tensorkeep::cli {

int formats(const FormatsArguments& arguments) {
  const std::vector<FormatDescription> all = describe_formats();
  if (arguments.json) {
    const auto describe = [](const FormatDescription& format) {
      return json::Value{
          {"name", format.name}, {"summary", format.summary}, {"endings", format.endings}};
    };
    print(json::text(json::list_of(all, describe)));
    return exit_success;
  }
  std::vector<TableRow> rows;
  rows.reserve(all.size());
  for (const auto& [name, summary, endings] : all)
    rows.push_back({name, summary, fmt::format("{}", fmt::join(endings, " "))});
  print(format_table(rows, "<<<"));
  return exit_success;
}

}  // namespace tensorkeep::cli
