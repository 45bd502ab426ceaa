#include "tensorkeep/save_model.hpp"

#include "app/destination.hpp"
#include "app/weight_names.hpp"
#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "formats/state/other_names.hpp"
#include "models/config/model_config.hpp"
#include "models/config/model_files.hpp"
#include "models/derive/derive.hpp"
#include "stores/locations/location.hpp"
#include "tensorkeep/steps.hpp"

namespace tensorkeep {
namespace {

bool is_to_folder(const Model& model, const Location& to, const SaveModelOptions& options) {
  const History& history = history_of(model);
  const bool needs_folder =
      history.input.is_folder || history.is_quantized || options.max_shard_bytes;
  return !to.empty() &&
         (is_folder(to) || to.leaf().empty() || (needs_folder && to.extension() != ".safetensors"));
}

/// An adapter may be the only copy of a training run. A model beside its config would also get it
/// applied again by Transformers.
void protect_adapters(const Model& model, const Location& output, bool is_folder) {
  const History& history = history_of(model);
  if (history.adapter_files.empty()) return;
  const Location folder = is_folder ? output : output.parent();
  const bool is_main = is_folder || !stem_of(output.leaf()).empty();
  const auto is_output = [&](const ModelFile& file) { return is_same_place(file.name, output); };
  if (std::ranges::any_of(history.adapter_files, is_output) ||
      (is_main && is_file(folder / adapter_config_name))) {
    fail(ErrorCode::invalid_argument,
         "the merged model would replace an adapter, or lie beside one that Transformers would "
         "then apply again. Choose another folder");
  }
  if (is_main && model.folder && is_same_place(history.input.folder, folder) &&
      !notes_on(*model.folder).left_out.empty()) {
    fail(ErrorCode::invalid_argument,
         "the output's folder holds the base, some of whose files must not stay beside the merged "
         "model. Choose another folder");
  }
}

/// Safetensors has no blocks, so GGUF's are written as their floats.
Model without_blocks(const Model& model) {
  const auto has_blocks = [](const QuantizedWeight& weight) { return weight.blocks.has_value(); };
  if (std::ranges::none_of(model.checkpoint.quantized, has_blocks)) return model;
  return derive(model, [&](Draft& draft) {
    for (Weight& weight : draft.weights) {
      if (weight.encoding && has_blocks(*weight.encoding)) weight.encoding.reset();
    }
  });
}

/// A copy of a saved state stores its tied tensors and its views once, as the input does.
void store_views_once(Model& model) {
  const std::vector<std::string> names = state::remove_other_names(model.checkpoint);
  if (names.empty()) return;
  change_history(model).left_alone.push_back(
      {names.front(),
       fmt::format("the output is a saved state, where only tensorkeep finds the names of tied "
                   "tensors and views ({} in all). To store each name, write a folder",
                   with_commas(names.size()))});
}

/// The counts are of every read so far, and the save's own may have taken two passes.
void add_measures(const Model& model, unsigned passes, Report& report) {
  Report after = report_on(model);
  for (std::size_t index = 0; index < report.tensors.size(); ++index) {
    for (const auto count : {&ConvertedTensor::overflowed, &ConvertedTensor::underflowed}) {
      std::uint64_t& own = report.tensors[index].*count;
      own = (after.tensors[index].*count - own) / passes;
    }
  }
  report.quantized = std::move(after.quantized);
}

void leave_out_projector(Model& model) {
  History& history = change_history(model);
  history.projector = nullptr;
  history.left_alone.push_back({"mmproj",
                                "the vision projector is not written, as it needs a file of its "
                                "own. To get it, choose an output that is a regular GGUF file"});
}

void add_projector(const Model& projector, Report& report) {
  Report own = report_on(projector);
  report.bytes += own.bytes;
  std::ranges::move(own.tensors, std::back_inserter(report.tensors));
  std::ranges::move(own.quantized, std::back_inserter(report.quantized));
  std::ranges::move(own.skipped, std::back_inserter(report.skipped));
}

}  // namespace

Report save_model(const Model& model, const Location& to, const SaveModelOptions& options) {
  with_file(to.text(), [&] { check_writable(to); });
  const Location output = resolved(to);
  const bool is_gguf = is_gguf_name(output);
  with_file(output.text(), [&] {
    protect_adapters(model, output, !is_gguf && is_to_folder(model, output, options));
  });
  if (is_gguf) with_file(output.text(), [&] { check_gguf_output(model, output, options); });
  Model stored = is_gguf ? to_gguf(model) : without_blocks(model);
  if (history_of(stored).projector && !takes_projector(output)) leave_out_projector(stored);
  if (!is_gguf && !is_to_folder(stored, output, options)) store_views_once(stored);

  Report report = report_on(stored);
  const Stats stats = with_file(output.text(), [&] {
    if (is_gguf) return save_as_gguf(stored, output, options, report);
    return is_to_folder(stored, output, options) ? save_as_folder(stored, output, options, report)
                                                 : save_as_file(stored, output, options, report);
  });
  add_measures(stored, stats.passes, report);
  if (const auto& projector = history_of(stored).projector) add_projector(*projector, report);
  remove_repeats(report.left_alone);
  remove_repeats(report.changed);
  return report;
}

}  // namespace tensorkeep
