#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/json.hpp"
#include "cli/progress.hpp"
#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/platform/paths.hpp"

namespace tensorkeep::cli {
namespace {

Metadata current(const MetadataArguments& arguments) {
  if (!arguments.changes.empty() && !arguments.input.variant.empty())
    fail(ErrorCode::invalid_argument, "to change the metadata of a variant, name its file");
  if (!arguments.changes.empty())
    return edit_metadata(platform::path_of(arguments.file), arguments.changes,
                         Progress().options());
  OpenOptions options = arguments.input;
  options.skip_unsupported = true;
  return tensorkeep::open(platform::path_of(arguments.file), options).metadata.value_or(Metadata());
}

}  // namespace

int metadata(const MetadataArguments& arguments) {
  const Metadata pairs = current(arguments);
  if (arguments.get) {
    const auto found = pairs.find(*arguments.get);
    if (found == pairs.end()) {
      throw make_error(ErrorCode::not_found, "its metadata has no key {}", quote(*arguments.get))
          .in_file(arguments.file);
    }
    print(arguments.json ? json::text(found->second) : printable(found->second) + "\n");
  } else if (arguments.json) {
    print(json::text(json::metadata(pairs)));
  } else {
    for (const auto& [key, value] : pairs) print(printable(key) + "=" + printable(value) + "\n");
  }
  return exit_success;
}

}  // namespace tensorkeep::cli
