#include "app/convert_state.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "app/destination.hpp"
#include "app/open_sets.hpp"
#include "app/open_state.hpp"
#include "app/weight_sets.hpp"
#include "core/base/fail.hpp"
#include "core/base/interruption.hpp"
#include "core/base/text.hpp"
#include "formats/state/built_in.hpp"
#include "formats/state/saved_state.hpp"
#include "models/derive/derive.hpp"
#include "models/derive/history.hpp"
#include "stores/locations/location.hpp"

namespace tensorkeep {
namespace {

constexpr const char* rest_of_file = "(the rest of the file)";

void refuse_changes_to_state(const ConvertOptions& options) {
  const auto given = std::to_array<std::pair<std::string_view, bool>>({
      {"--root", !options.root.empty()},
      {"--include", !options.include.empty()},
      {"--exclude", !options.exclude.empty()},
      {"--rename", !options.rename.empty()},
      {"--tied drop", options.tied == Tied::drop},
      {"--dtype", options.dtype.has_value()},
      {"--dtype-for", !options.dtype_for.empty()},
      {"--dequantize", options.input.dequantize},
      {"--quantize", !options.quantize.empty()},
      {"--layout", !options.layout.empty()},
      {"--adapter", !options.input.adapters.empty()},
      {"--variant", !options.input.variant.empty()},
      {"--skip-unsupported", options.input.skip_unsupported},
      {"--max-shard-size", options.max_shard_bytes.has_value()},
  });
  for (const auto& [option, is_given] : given) {
    if (!is_given) continue;
    fail(ErrorCode::invalid_argument,
         "--keep-structure writes the whole state as it is, in one file, so it cannot be combined "
         "with {}. Leave out one of the two",
         option);
  }
  for (const std::string_view key : {state::structure_key, state::version_key}) {
    if (options.metadata.contains(std::string(key)))
      fail(ErrorCode::invalid_argument, "--metadata cannot set {}, which holds the state", key);
  }
}

void check_state_output(const Location& file, const ConvertOptions& options) {
  if (file.empty() || file.leaf().empty() || is_folder(file) || is_gguf_name(file)) {
    fail(ErrorCode::invalid_argument,
         "--keep-structure writes one safetensors file. Name one, such as optimizer.safetensors or "
         "optimizer.pt");
  }
  if (!options.force) refuse_existing(file);
}

Model open_whole_state(const SourcePtr& source, OpenOptions options) {
  options.verify = std::max(options.verify, Verify::if_present);
  if (!is_pickled_state(source, options.format)) {
    Model model = open_one(source, nullptr, options);
    if (!state::is_saved_state(model.checkpoint)) {
      fail(ErrorCode::invalid_argument,
           "this safetensors file has only flat tensors, and no structure to keep. Leave out "
           "--keep-structure");
    }
    return model;
  }
  auto [model, pickle] = open_pickled_state(source, options);
  std::vector<Note>& notes = change_history(model).left_alone;
  for (std::string name : pickle.names) {
    if (state::is_built_in(name)) continue;
    std::ranges::replace(name, ':', '.');
    notes.push_back({std::move(name),
                     "this is kept by its name and fields, and loads as an inert record unless the "
                     "program has registered it"});
  }
  if (pickle.end < source->size()) {
    notes.push_back(
        {rest_of_file, fmt::format("the {} after the first checkpoint are not converted",
                                   count_of(source->size() - pickle.end, "byte"))});
  }
  return std::move(model);
}

}  // namespace

Report convert_keeping_structure(const std::filesystem::path& from, const std::filesystem::path& to,
                                 const ConvertOptions& options) {
  refuse_changes_to_state(options);
  const Location input = resolved(from);
  const Location output = resolved(to);
  if (is_folder(input)) fail_state_in_folder(input.text());
  with_file(output.text(), [&] { check_state_output(output, options); });

  Model model = with_file(input.text(), [&] {
    Model opened = open_whole_state(source_at(input, options.input.read_ahead), options.input);
    const state::SavedState checked(opened.checkpoint);
    const bool leaves_bytes =
        std::ranges::count(history_of(opened).left_alone, rest_of_file, &Note::name) > 0;
    if (leaves_bytes && is_same_place(input, output)) {
      fail(ErrorCode::invalid_argument,
           "the file goes on after its first checkpoint, and replacing it would lose the rest. "
           "Choose another output");
    }
    return opened;
  });
  Input& origin = change_history(model).input;
  origin.name = input.text();
  origin.format = model.format;

  Report report = report_on(model);
  const WeightSet set =
      whole_set(model, {.metadata = options.metadata, .checksum = options.checksum}, report);
  with_file(output.text(), [&] {
    if (options.dry_run) {
      plan_file(set.checkpoint);
      return;
    }
    Staged staged = stage_file(set.checkpoint, output, {options.durable, options.transfer});
    check_state_output(output, options);
    const InterruptionScope uninterrupted(nullptr);
    staged.commit();
  });
  return report;
}

}  // namespace tensorkeep
