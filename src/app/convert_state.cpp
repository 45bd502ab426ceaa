#include "app/convert_state.hpp"

#include <algorithm>
#include <utility>

#include "app/destination.hpp"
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

void refuse_changes_to_state(const ConvertOptions& options) {
  std::string_view option = flattening_option(options);
  if (option.empty() && options.input.skip_unsupported) option = "--skip-unsupported";
  if (option.empty() && options.max_shard_bytes) option = "--max-shard-size";
  if (!option.empty()) {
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

Model open_to_keep(const Location& input, const Location& output, const OpenOptions& options) {
  const StateFile file = state_file(source_at(input, options.read_ahead), options);
  auto opened = open_whole_state(file, input, output, options);
  if (!opened) {
    fail(ErrorCode::invalid_argument,
         "this safetensors file has only flat tensors, and no structure to keep. Leave out "
         "--keep-structure");
  }
  auto& [model, pickle] = *opened;
  const state::SavedState checked(model.checkpoint);
  std::vector<Note>& notes = change_history(model).left_alone;
  for (std::string name : pickle.names) {
    if (state::is_built_in(name)) continue;
    std::ranges::replace(name, ':', '.');
    notes.push_back({std::move(name),
                     "this is kept by its name and fields, and loads as an inert record unless the "
                     "program has registered it"});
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

  Model model = with_file(input.text(), [&] { return open_to_keep(input, output, options.input); });
  Input& origin = change_history(model).input;
  origin.name = input.without_secrets();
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
