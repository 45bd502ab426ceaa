#include "app/config_fit.hpp"
#include "app/destination.hpp"
#include "app/in_place.hpp"
#include "app/model_folder.hpp"
#include "app/other_files.hpp"
#include "app/weight_names.hpp"
#include "app/weight_sets.hpp"
#include "core/base/fail.hpp"
#include "core/base/interruption.hpp"
#include "models/config/words.hpp"
#include "models/derive/history.hpp"

namespace tensorkeep {
namespace {

void check_file_name(const Model& model, const Location& file, const SaveModelOptions& options) {
  if (file.empty()) fail(ErrorCode::invalid_argument, "the output needs a name");
  if (options.max_shard_bytes)
    fail(ErrorCode::invalid_argument, "shards go into a folder. Name one, not a file");
  if (Words(".pt .pth .bin .ckpt .pkl .npy .npz .onnx .h5 .json").contains(file.extension())) {
    fail(ErrorCode::invalid_argument,
         "the output is safetensors, and this names another format. End it in .safetensors");
  }
  if (history_of(model).is_quantized)
    fail(ErrorCode::invalid_argument, "quantized weights need their config, so name a folder");
}

}  // namespace

Stats save_as_file(const Model& model, const Location& file, const SaveModelOptions& options,
                   Report& report) {
  check_file_name(model, file, options);
  const Input& input = history_of(model).input;
  const Location folder = file.parent();
  const std::string stem = stem_of(file.leaf());
  // Libraries will take it for the model of its folder.
  const bool is_main =
      !stem.empty() && !is_adapter_stem(stem) && file.leaf() == single_file_name_for(stem);
  refuse_breaking(model, file, folder, is_main);
  const auto check_free = [&] {
    if (options.force) return;
    refuse_existing(file);
    if (is_main) refuse_existing(folder / index_file_name_for(stem));
  };
  check_free();

  const WeightSet set = whole_set(model, options, report);
  const bool is_in_place = is_main && input.files && model.components.empty() &&
                           owns_config(model) && is_same_place(input.folder, folder);
  std::vector<std::string> configs;
  if (is_in_place) {
    configs = configs_to_update(model);
    if (!options.force) {
      for (const std::string& name : std::exchange(configs, {}))
        report.left_alone.push_back(
            {name, "it is changed to match the new file only with --force"});
    }
    prepare_update(model, configs, {file.leaf()}, report);
    report_on_files(model, configs, report);
    report_uncast_modules(model, report);
    if (const auto unread = check_reading(set.checkpoint, model.folder.get()))
      report.left_alone.push_back(*unread);
  } else {
    check_foreign_config(set.checkpoint, owns_config(model) ? model.folder.get() : nullptr,
                         *folder_at(folder), is_main, report);
    if (is_main) warn_of_adapter_config(folder, report);
    if (input.has_config) {
      report.skipped.push_back(
          {"(other files)", "one file cannot hold the config or the tokenizer. A folder would"});
    }
    for (const std::string& path : modules_of(model))
      report.left_alone.push_back({path, "one file cannot hold this module. A folder would"});
  }
  if (options.dry_run) {
    plan_file(set.checkpoint);
    return {};
  }

  Staged weights = stage_file(set.checkpoint, file, {options.durable, options.transfer});
  std::vector<Staged> copies;
  copies.reserve(configs.size());
  for (const std::string& name : configs) {
    copies.push_back(stage_copy(
        model.folder->open(name),
        create_output_folder(folder.empty() ? "." : folder, {.durable = options.durable}), name));
  }
  check_free();
  const InterruptionScope uninterrupted(nullptr);
  weights.commit();
  for (Staged& copy : copies) copy.commit();
  return weights.stats();
}

}  // namespace tensorkeep
