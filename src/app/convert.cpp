#include "tensorkeep/convert.hpp"

#include <algorithm>
#include <utility>

#include "app/destination.hpp"
#include "app/selection.hpp"
#include "base/fail.hpp"
#include "safetensors/file_plan.hpp"
#include "tensorkeep/transform.hpp"
#include "transform/cast_losses.hpp"

namespace tensorkeep {
namespace {

/// A saved state's structure describes the tensors as they were, so it cannot outlive a change.
void drop_state_structure(Checkpoint& checkpoint, ConvertReport& report) {
  if (!checkpoint.metadata || checkpoint.metadata->erase("tensorkeep.state") == 0) return;
  checkpoint.metadata->erase("tensorkeep.state.version");
  report.skipped.push_back(
      {"tensorkeep.state", "the structure for `load_state` no longer fits the tensors"});
}

void add_metadata(Checkpoint& checkpoint, const Metadata& added, bool is_for_torch) {
  if (added.empty() && !is_for_torch) return;
  Metadata merged = added;
  if (checkpoint.metadata) merged.merge(*checkpoint.metadata);
  // Transformers wants to be told the framework.
  if (is_for_torch) merged.emplace("format", "pt");
  checkpoint.metadata = std::move(merged);
}

}  // namespace

ConvertReport convert(const std::filesystem::path& input, const std::filesystem::path& output,
                      const ConvertOptions& options) {
  // Whether an unreadable tensor matters depends on the selection.
  OpenOptions lenient = options.input;
  lenient.skip_unsupported = true;
  const Model model = open_model(input, lenient);
  Selection selection =
      with_file(input.native(), [&] { return select(model.checkpoint, options); });
  const Checkpoint& chosen = selection.checkpoint;
  const Checkpoint typed = options.dtype ? cast(chosen, *options.dtype) : chosen;

  ConvertReport report{.format = model.format,
                       .skipped = chosen.skipped,
                       .deselected = selection.deselected,
                       .unsafe_imports = model.unsafe_imports};
  Checkpoint result{.metadata = chosen.metadata};
  const auto losses = std::make_shared<std::vector<CastLosses>>(chosen.tensors.size());
  bool is_changed = chosen.tensors.size() != model.checkpoint.tensors.size();
  for (std::size_t index = 0; index < chosen.tensors.size(); ++index) {
    const auto& [name, tensor] = chosen.tensors[index];
    const TensorType& type = typed.tensors[index].tensor.type();
    result.tensors.add(name, counting_cast(tensor, type.dtype, {losses, &(*losses)[index]}));
    report.tensors.push_back({name, std::move(selection.input_names[index]), type});
    report.bytes += type.bytes();
    is_changed |= type != tensor.type() || name != report.tensors.back().input_name;
  }
  if (is_changed) drop_state_structure(result, report);

  Destination destination(input, model, report.bytes, output, options, report.skipped);
  report.copied = destination.copied();
  add_metadata(result, options.metadata, model.format == "torch" || destination.is_folder());
  if (options.dry_run) {
    if (!destination.is_folder()) with_file(output.native(), [&] { plan_file(result); });
    return report;
  }
  destination.write(result);
  for (std::size_t index = 0; index < losses->size(); ++index) {
    report.tensors[index].overflowed = (*losses)[index].overflowed;
    report.tensors[index].underflowed = (*losses)[index].underflowed;
  }
  return report;
}

}  // namespace tensorkeep
