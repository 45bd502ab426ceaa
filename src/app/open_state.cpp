#include "app/open_state.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "app/destination.hpp"
#include "app/formats.hpp"
#include "app/open_archive.hpp"
#include "app/open_sets.hpp"
#include "app/rank_checkpoints.hpp"
#include "core/base/arithmetic.hpp"
#include "core/base/content_fault.hpp"
#include "core/base/fail.hpp"
#include "core/base/limits.hpp"
#include "core/base/text.hpp"
#include "core/json/document.hpp"
#include "formats/containers/compressed.hpp"
#include "formats/containers/tar.hpp"
#include "formats/containers/window.hpp"
#include "formats/containers/zip.hpp"
#include "formats/state/saved_state.hpp"
#include "stores/locations/location.hpp"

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

std::string_view format_of(const state::PickledState& pickle) {
  return pickle.is_of_torch ? "torch" : "pickle";
}

void report_rest(const StateFile& file, std::uint64_t end, const Location& output,
                 Collector& found) {
  const Source& source = *file.content;
  if (end >= source.size()) return;
  if (is_same_place(file.stored->name(), output)) {
    fail(ErrorCode::invalid_argument,
         "the file goes on after its first checkpoint, and replacing it would lose the rest. "
         "Choose another output");
  }
  found.warn("(the rest of the file)",
             fmt::format("the {} after the first checkpoint are not converted",
                         count_of(source.size() - end, "byte")));
}

}  // namespace

StateFile state_file(const SourcePtr& source, const OpenOptions& options) {
  return with_file(source->name(), [&]() -> StateFile {
    std::string_view format = find_format(source, options.format).name;
    const bool may_be_wrapped = format == "archive" || !options.format.empty();
    if (!may_be_wrapped || !is_wrapped(source, options.format) || !is_compressed(source))
      return {source, source, format};
    const SourcePtr content = named_as_inflated(
        inflate_whole(source, options.max_bytes.value_or(expansion_allowance(source->size()))),
        *source);
    if (format == "archive") format = find_format(content, "").name;
    return {source, content, format};
  });
}

void check_holds_state(const StateFile& file) {
  if (file.is_pickle() || file.format == "safetensors") return;
  throw make_error(ErrorCode::invalid_argument,
                   "the file's format is {}, and only a saved state or a pickle holds nested "
                   "state. `tensorkeep.open` and a plain `tensorkeep convert` give its tensors",
                   file.format)
      .in_file(file.stored->name());
}

bool is_compressed_but_no_state(const SourcePtr& source) {
  if (!is_wrapped(source, "") || !is_compressed(source)) return false;
  const std::string start = inflated_start(source);
  if (start.empty() || is_tar(start.substr(0, tar_block_bytes))) return true;
  if (is_zip(start)) return start.substr(0, kib).find("data.pkl") == std::string::npos;
  if (start.size() > 8 && start[7] == '\0' && start[8] == '{')
    return start.find(state::structure_key) == std::string::npos;
  // How a pickle starts.
  return start.find_first_of("\x80(c]})") != 0;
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

OpenedPickle open_pickled_state(const StateFile& file, const OpenOptions& options) {
  return with_file(file.stored->name(), [&]() -> OpenedPickle {
    Collector found(file.stored, nullptr, options);
    state::PickledState pickle = state::import_pickle_as_state(file.content, found);
    Model model = model_of(found, format_of(pickle), options);
    return {std::move(model), std::move(pickle)};
  });
}

std::optional<OpenedPickle> open_whole_state(const StateFile& file, const Location& input,
                                             const Location& output, OpenOptions options) {
  options.verify = std::max(options.verify, Verify::if_present);
  check_holds_state(file);
  const SourcePtr& source = file.content;
  Collector found(file.stored, nullptr, options);
  state::PickledState pickle;
  const bool is_pickle = file.is_pickle();
  if (is_pickle) {
    pickle = state::import_pickle_as_state(source, found);
    report_rest(file, pickle.end, output, found);
  } else {
    found.checkpoint() = SafetensorsFile(source).verifying(options.verify).checkpoint();
    if (!state::is_saved_state(found.checkpoint())) return std::nullopt;
  }
  report_lone_rank(*source, folder_at(input.parent()).get(), found);
  // That is only a warning here, as all of the file is kept.
  found.checkpoint().skipped.clear();
  Model model = model_of(found, is_pickle ? format_of(pickle) : "safetensors", options);
  return OpenedPickle{std::move(model), std::move(pickle)};
}

std::string_view flattening_option(const ConvertOptions& options) {
  const std::initializer_list<std::pair<bool, std::string_view>> all = {
      {!options.root.empty(), "--root"},
      {!options.include.empty(), "--include"},
      {!options.exclude.empty(), "--exclude"},
      {!options.rename.empty(), "--rename"},
      {options.tied == Tied::drop, "--tied drop"},
      {options.dtype.has_value(), "--dtype"},
      {!options.dtype_for.empty(), "--dtype-for"},
      {options.input.dequantize, "--dequantize"},
      {!options.quantize.empty(), "--quantize"},
      {!options.input.adapters.empty(), "--adapter"},
      {!options.input.variant.empty(), "--variant"},
      {!options.layout.empty(), "--layout"}};
  const auto* given = std::ranges::find(all, true, &std::pair<bool, std::string_view>::first);
  return given != all.end() ? given->second : "";
}

}  // namespace tensorkeep
