#include "app/folder_plan.hpp"

#include "app/config_fit.hpp"
#include "app/destination.hpp"
#include "app/in_place.hpp"
#include "app/model_folder.hpp"
#include "app/other_files.hpp"
#include "app/variant_config.hpp"
#include "app/weight_names.hpp"
#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "models/config/model_files.hpp"
#include "models/schemes/settings.hpp"

namespace tensorkeep {
namespace {

bool is_replaced_by(const WeightSet& set, const std::string& name) {
  return name == single_file_name_for(set.stem) || name == index_file_name_for(set.stem) ||
         (shard_stem(name) && name.starts_with(set.stem + "-") && name.ends_with(".safetensors"));
}

bool has_other_names(const Model& model) {
  const auto& origins = history_of(model).origins;
  return origins && std::ranges::any_of(*origins, [](const Origin& origin) {
           return origin.name != origin.input_name;
         });
}

}  // namespace

FolderPlan::FolderPlan(const Model& model, Location folder, const SaveModelOptions& options,
                       Report& report)
    : model_(model),
      input_(history_of(model).input),
      location_(std::move(folder)),
      there_(folder_at(location_)),
      options_(options),
      report_(report),
      is_in_place_(input_.files && is_same_place(input_.folder, location_) && owns_config(model)) {
  refuse_breaking(model, location_, location_, true);
  if (input_.files && !input_.is_folder && shard_stem(input_.location.leaf()) &&
      is_same_place(input_.folder, location_)) {
    throw Error(ErrorCode::invalid_argument,
                "it is one shard, and would replace its whole model. Convert the folder")
        .in_file(input_.name);
  }
  OtherFiles others = is_in_place_ ? OtherFiles{configs_to_update(model)} : other_files_of(model);
  names_ = std::move(others.names);
  sets_ = component_sets(model, options, report);
  std::ranges::move(others.skipped, std::back_inserter(report.skipped));
  for (const WeightSet& set : sets_) {
    check_config(set);
    check_adapter(set);
  }
  if (is_in_place_) {
    report_uncast_modules(model, report);
    prepare_update(model, names_, replaced_weights(), report);
  }
  for (const std::string& name : names_) {
    if (is_in_place_ && describes_other_weights(model, name)) set_aside_.push_back(name);
  }
  if (!is_in_place_) check_top();
  std::ranges::move(module_sets(model, others.modules, options, report), std::back_inserter(sets_));
  // What the folder has already is not in the way of one file.
  if (!input_.is_folder && !is_in_place_)
    std::erase_if(names_, [&](const std::string& name) { return is_unchanged(name); });
  if (options.force && !is_in_place_) plan_replacement();
  report_on_files(model, names_, report);
  check_free();
}

bool FolderPlan::is_written(const std::string& name) const {
  return std::ranges::count(names_, name) > 0;
}
bool FolderPlan::is_there(const std::string& name) const { return is_file(location_ / name); }

bool FolderPlan::is_unchanged(const std::string& name) const {
  return is_there(name) && has_same_bytes(*model_.folder, *there_, name);
}

std::vector<std::string> FolderPlan::replaced_weights() const {
  std::vector<std::string> names;
  for (const WeightSet& set : sets_) {
    for (const FolderEntry& entry : there_->list(set.subfolder)) {
      if (is_replaced_by(set, entry.name)) names.push_back(path_in(set.subfolder, entry.name));
    }
  }
  return names;
}

/// The weights must end up beside a config that is their own.
void FolderPlan::check_config(const WeightSet& set) {
  const auto own = owns_config(model_) ? subfolder(model_.folder, set.subfolder) : nullptr;
  const auto there = subfolder(there_, set.subfolder);
  const std::string config = path_in(set.subfolder, config_name);
  if (is_adapter_stem(set.stem)) return;
  if (!is_in_place_ && !is_written(config)) {
    // The file of AutoGPTQ, ModelOpt or Mistral may be all the config that there is.
    const auto is_sent = [&](std::string_view name) {
      return is_written(path_in(set.subfolder, name));
    };
    if (!(quant::quantization_files.any(is_sent) || is_sent(quant::mistral_config_name)) ||
        is_there(config))
      return check_foreign_config(set.checkpoint, own.get(), *there, true, report_);
  }
  const bool is_as_read =
      !has_other_names(model_) && (input_.format == "safetensors" || input_.format == "torch");
  if (const auto unread = is_as_read ? std::nullopt : check_reading(set.checkpoint, own.get()))
    report_.left_alone.push_back(*unread);
  if (is_variant(input_) && !set.checkpoint.quantized.empty() && is_written(config) &&
      settings_text(own.get()).empty()) {
    report_.left_alone.push_back({config,
                                  "it describes float weights, and this variant is quantized. Add "
                                  "its quantization_config, or dequantize it"});
  }
  if (is_in_place_ || !is_folder(location_ / set.subfolder)) return;

  const bool has_other_settings = settings_text(own.get()) != settings_text(there.get());
  if (has_other_settings && is_there(config)) set_aside_.push_back(config);
  quant::quantization_files.each([&](std::string_view name) {
    const std::string path = path_in(set.subfolder, name);
    if ((is_written(path) && !has_other_settings) || !is_there(path)) return;
    set_aside_.push_back(path);
    if (!is_written(path))
      report_.changed.push_back({path, "it described the weights that were there, and is removed"});
  });
}

/// Readers would take another model that stays at the top of the folder for this one.
void FolderPlan::check_top() {
  const std::string& stem = sets_.front().stem;
  const bool is_at_top = sets_.front().subfolder.empty();
  if (is_at_top && !is_written(pipeline_index_name) && is_there(pipeline_index_name)) {
    report_.left_alone.push_back(
        {pipeline_index_name,
         "the output's folder holds a pipeline, and will now open as this model instead"});
  }
  if (is_at_top && !is_adapter_stem(stem) && !is_written(adapter_config_name))
    warn_of_adapter_config(location_, report_);
  if ((is_at_top && (stem == usual_stem || is_adapter_stem(stem))) || !is_folder(location_)) return;
  for (const std::string& name : main_weight_names()) {
    if ((is_at_top && stem_of(name) == stem) || !is_there(name)) continue;
    fail(ErrorCode::invalid_argument, "it holds another model, {}. Choose another folder",
         quote(name));
  }
  // Half of an old pipeline and half of a new one must not load.
  if (!is_at_top && is_written(pipeline_index_name) && is_there(pipeline_index_name))
    set_aside_.emplace_back(pipeline_index_name);
}

std::vector<std::string> FolderPlan::old_weights() const {
  std::vector<std::string> names;
  for (const WeightSet& set : sets_) {
    for (const std::string& name :
         {single_file_name_for(set.stem), index_file_name_for(set.stem)}) {
      if (is_there(path_in(set.subfolder, name))) names.push_back(path_in(set.subfolder, name));
    }
    // Shards with no index may be all that is left of a model.
    if (options_.force) continue;
    for (const FolderEntry& entry : there_->list(set.subfolder)) {
      if (shard_stem(entry.name) == set.stem && entry.name.ends_with(".safetensors"))
        names.push_back(path_in(set.subfolder, entry.name));
    }
  }
  return names;
}

bool FolderPlan::has_old_weights() const {
  return is_in_place_ || (options_.force && (!set_aside_.empty() || !old_weights().empty()));
}

void FolderPlan::check_free() const {
  if (options_.force) return;
  refuse_existing(location_);
  for (const std::string& name : old_weights()) refuse_existing(location_ / name);
  if (is_in_place_) return;
  for (const auto* list : {&names_, &set_aside_}) {
    for (const std::string& name : *list) refuse_existing(location_ / name);
  }
}

void FolderPlan::check_adapter(const WeightSet& set) {
  if (!is_adapter_stem(set.stem) || set.checkpoint.tensors.size() < 2 ||
      set.bytes <= options_.max_shard_bytes.value_or(set.bytes))
    return;
  report_.left_alone.push_back(
      {path_in(set.subfolder, index_file_name_for(set.stem)),
       "PEFT and Diffusers load an adapter only from one file. For them, give no size of shards"});
}

/// If the folder holds a model with other files, a mix of the two must not load.
void FolderPlan::plan_replacement() {
  const auto is_changed = [&](const std::string& name) {
    return is_there(name) && !is_unchanged(name);
  };
  if (!has_old_weights() || std::ranges::none_of(names_, is_changed)) return;
  for (const char* name : {config_name, adapter_config_name}) {
    if (is_written(name) && is_there(name) && std::ranges::count(set_aside_, name) == 0)
      set_aside_.emplace_back(name);
  }
  for (const WeightSet& set : sets_) {
    for (const FolderEntry& entry : there_->list(set.subfolder)) {
      const std::string path = path_in(set.subfolder, entry.name);
      const bool is_replaced = is_replaced_by(set, entry.name);
      if (entry.is_folder || entry.name.starts_with('.') || is_replaced || is_written(path) ||
          path.ends_with(set_aside_ending) || std::ranges::count(set_aside_, path) > 0)
        continue;
      report_.left_alone.push_back(
          {path, "it stays in the output's folder, and may belong to the model that is replaced"});
    }
  }
}

std::vector<std::string> FolderPlan::set_aside_by_interrupted_save() const {
  std::vector<std::string> names;
  const auto look_for = [&](const std::string& name) {
    if (is_there(name + set_aside_ending) && !is_there(name)) names.push_back(name);
  };
  if (is_written(pipeline_index_name)) look_for(pipeline_index_name);
  for (const WeightSet& set : sets_) {
    if (!is_written(path_in(set.subfolder, config_name))) continue;
    look_for(path_in(set.subfolder, config_name));
    quant::quantization_files.each(
        [&](std::string_view name) { look_for(path_in(set.subfolder, name)); });
  }
  return names;
}

}  // namespace tensorkeep
