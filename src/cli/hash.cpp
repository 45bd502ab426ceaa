#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/base/url.hpp"
#include "core/platform/paths.hpp"
#include "tensorkeep/measure.hpp"

namespace tensorkeep::cli {

int hash(const HashArguments& arguments) {
  return for_each_file(arguments.files, [&](const std::string& path) {
    const Model model = open_model(platform::path_of(path), arguments.input);
    warn_of_left_alone(model);
    warn_of_modules(model);
    const std::string digest = with_file(path, [&] { return tensorkeep::hash(model.checkpoint); });
    print(digest + "  " + printable(without_secrets(path)) + "\n");
    return exit_success;
  });
}

}  // namespace tensorkeep::cli
