#include "app/open_state.hpp"

#include <utility>

#include "app/formats.hpp"
#include "core/base/fail.hpp"
#include "core/safetensors/verifying_source.hpp"

namespace tensorkeep {

bool is_pickled_state(const SourcePtr& source, std::string_view format) {
  return with_file(source->name(), [&] {
    const Format& found = find_format(source, format);
    if (found.name == "torch" || found.name == "pickle") return true;
    if (found.name == "safetensors") return false;
    fail(ErrorCode::invalid_argument,
         "the file's format is {}, and only a saved state or a pickle holds nested state. "
         "`tensorkeep.open` and a plain `tensorkeep convert` give its tensors",
         found.name);
  });
}

void fail_state_in_folder(std::string_view path) {
  throw Error(ErrorCode::invalid_argument,
              "this is a directory, and nested state is one file. Name the file, such as its "
              "optimizer.pt")
      .in_file(path);
}

OpenedPickle open_pickled_state(const SourcePtr& source, const OpenOptions& options) {
  return with_file(source->name(), [&]() -> OpenedPickle {
    if (options.verify == Verify::always) fail_no_checksums();
    Collector found(source, nullptr, options);
    state::PickledState pickle = state::import_pickle_as_state(source, found);
    Model model{std::move(found.checkpoint()), pickle.is_of_torch ? "torch" : "pickle",
                found.files()};
    for (const auto& [name, use] : found.imports()) {
      if (!is_harmless(name, use)) model.unsafe_imports.push_back(name);
    }
    return {std::move(model), std::move(pickle)};
  });
}

}  // namespace tensorkeep
