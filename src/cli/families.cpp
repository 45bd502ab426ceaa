#include <fmt/ranges.h>

#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/json.hpp"
#include "cli/table.hpp"
#include "models/architectures/descriptions.hpp"

namespace tensorkeep::cli {

int list_families(const FormatsArguments& arguments) {
  const std::vector<FamilyDescription> all = describe_families();
  if (arguments.json) {
    const auto describe = [](const FamilyDescription& family) {
      return json::Value{{"title", family.title},
                         {"model_types", family.model_types},
                         {"gguf", family.gguf},
                         {"projector", family.has_projector},
                         {"caveat", family.caveat}};
    };
    print(json::text(json::list_of(all, describe)));
    return exit_success;
  }
  std::vector<TableRow> rows{{"family", "model_type", "GGUF"}};
  for (const FamilyDescription& family : all) {
    rows.push_back(
        {family.title, fmt::format("{}", fmt::join(family.model_types, " ")),
         family.gguf.empty() ? "no" : family.gguf + (family.has_projector ? ", mmproj" : "")});
  }
  print(format_table(rows, "<<<"));
  return exit_success;
}

}  // namespace tensorkeep::cli
