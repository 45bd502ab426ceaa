#include "app/open_state.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "app/formats.hpp"
#include "core/base/arithmetic.hpp"
#include "core/base/content_fault.hpp"
#include "core/base/fail.hpp"
#include "core/base/limits.hpp"
#include "core/json/document.hpp"
#include "core/safetensors/verifying_source.hpp"
#include "formats/containers/window.hpp"
#include "formats/state/saved_state.hpp"

namespace tensorkeep {
namespace {

/// By the header alone, which is checked once the size is known. Empty if it is not a state's.
std::optional<std::uint64_t> size_of_saved_state(const SourcePtr& source) {
  try {
    Cursor cursor(source);
    const auto length = cursor.read<std::uint64_t>();
    check_limit(Limit::header_bytes, length);
    const JsonDocument header(cursor.take(length), "the header", ErrorCode::corrupt);
    header.field(header.field(header.root(), "__metadata__"), state::structure_key);
    std::uint64_t end = 0;
    for (const auto [name, entry] : header.object(header.root(), "it")) {
      if (name == "__metadata__") continue;
      for (const std::uint64_t offset : header.shape(header.field(entry, "data_offsets"), name))
        end = std::max(end, offset);
    }
    return checked_add(cursor.position(), end);
  } catch (const Error& error) {
    if (!is_fault_of_content(error)) throw;
    return std::nullopt;
  }
}

}  // namespace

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

SafetensorsFile first_saved_state(const SourcePtr& source) {
  try {
    return SafetensorsFile(source);
  } catch (const Error& error) {
    const auto size = is_fault_of_content(error) ? size_of_saved_state(source) : std::nullopt;
    if (!size || *size >= source->size()) throw;
    return SafetensorsFile(window(source, {0, *size}, source->name()));
  }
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
