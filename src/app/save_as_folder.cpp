#include <set>

#include "app/config_fit.hpp"
#include "app/destination.hpp"
#include "app/model_folder.hpp"
#include "app/other_files.hpp"
#include "app/weight_names.hpp"
#include "app/weight_sets.hpp"
#include "core/base/fail.hpp"
#include "core/base/interruption.hpp"
#include "core/base/text.hpp"
#include "core/io/read_text.hpp"
#include "models/config/model_files.hpp"
#include "models/derive/history.hpp"
#include "models/schemes/settings.hpp"

namespace tensorkeep {
namespace {

bool has_other_names(const Model& model) {
  const auto& origins = history_of(model).origins;
  return origins && std::ranges::any_of(*origins, [](const Origin& origin) {
           return origin.name != origin.input_name;
         });
}

/// Writes the weights of every component and the other files, and then names them all.
class FolderSave {
 public:
  FolderSave(const Model& model, Location folder, const SaveModelOptions& options, Report& report)
      : model_(model),
        input_(history_of(model).input),
        location_(std::move(folder)),
        there_(folder_at(location_)),
        options_(options),
        report_(report),
        is_in_place_(input_.files && is_same_place(input_.folder, location_) &&
                     owns_config(model)) {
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
    for (const WeightSet& set : sets_) check_config(set);
    if (!is_in_place_) check_top();
    std::ranges::move(module_sets(model, others.modules, options, report),
                      std::back_inserter(sets_));
    // What the folder has already is not in the way of one file.
    if (!input_.is_folder && !is_in_place_)
      std::erase_if(names_, [&](const std::string& name) { return has_same_text(name); });
    report_on_files(model, names_, report);
    check_free();
  }

  Stats write() {
    std::uint64_t total = 0;
    std::uint64_t before = 0;
    for (const WeightSet& set : sets_) total += set.bytes;
    const auto& report_progress = options_.transfer.progress;
    const auto progress = [&](std::uint64_t done, std::uint64_t of_this_set) {
      if (!report_progress) return;
      if (sets_.size() == 1) return report_progress(done, of_this_set);
      report_progress(std::min(before + done, total), total);
    };
    const auto keep_alive = [&] { progress(0, 0); };
    folder_ = create_output_folder(location_, {.durable = options_.durable, .on_wait = keep_alive});

    Stats stats;
    for (const WeightSet& set : sets_) {
      const Stats& own =
          weights_.emplace_back(stage_set(set, {options_.transfer.threads, progress})).stats();
      stats = {stats.bytes + own.bytes, own.threads, std::max(stats.passes, own.passes)};
      before += set.bytes;
    }
    {
      const InterruptionScope cancellable([&] { progress(stats.bytes, stats.bytes); });
      check_free();
      for (const std::string& name : names_)
        copies_.push_back(stage_copy(model_.folder->open(name), folder_, name));
    }
    const InterruptionScope uninterrupted(nullptr);
    has_old_weights() ? replace() : commit_new();
    return stats;
  }

 private:
  bool is_written(const std::string& name) const { return std::ranges::count(names_, name) > 0; }
  bool is_there(const std::string& name) const { return is_file(location_ / name); }

  bool has_same_text(const std::string& name) const {
    if (!name.ends_with("config.json") || !is_there(name)) return false;
    return read_text(*there_->open(name)) == read_text(*model_.folder->open(name));
  }

  /// The weights must end up beside a config that is their own.
  void check_config(const WeightSet& set) {
    const auto own = owns_config(model_) ? subfolder(model_.folder, set.subfolder) : nullptr;
    const auto there = subfolder(there_, set.subfolder);
    const std::string config = path_in(set.subfolder, config_name);
    if (is_adapter_stem(set.stem)) return;
    if (!is_in_place_ && !is_written(config)) {
      // AutoGPTQ's own file may be all the config that there is.
      const auto is_sent = [&](std::string_view name) {
        return is_written(path_in(set.subfolder, name));
      };
      if (!quant::settings_files.any(is_sent) || is_there(config))
        return check_foreign_config(set.checkpoint, own.get(), *there, true, report_);
    }
    const bool is_as_read =
        !has_other_names(model_) && (input_.format == "safetensors" || input_.format == "torch");
    if (const auto unread = is_as_read ? std::nullopt : check_reading(set.checkpoint, own.get()))
      report_.left_alone.push_back(*unread);
    if (is_in_place_ || !is_folder(location_ / set.subfolder)) return;

    const bool has_other_settings = settings_text(own.get()) != settings_text(there.get());
    if (has_other_settings && is_there(config)) set_aside_.push_back(config);
    quant::quantization_files.each([&](std::string_view name) {
      const std::string path = path_in(set.subfolder, name);
      if ((is_written(path) && !has_other_settings) || !is_there(path)) return;
      set_aside_.push_back(path);
      if (!is_written(path))
        report_.changed.push_back(
            {path, "it described the weights that were there, and is removed"});
    });
  }

  /// Readers would take another model that stays at the top of the folder for this one.
  void check_top() {
    const std::string& stem = sets_.front().stem;
    const bool is_at_top = sets_.front().subfolder.empty();
    if ((is_at_top && (stem == usual_stem || is_adapter_stem(stem))) || !is_folder(location_))
      return;
    for (const std::string& name : main_weight_names()) {
      if ((is_at_top && stem_of(name) == stem) || !is_there(name)) continue;
      fail(ErrorCode::invalid_argument, "it holds another model, {}. Choose another folder",
           quote(name));
    }
    // Half of an old pipeline and half of a new one must not load.
    if (!is_at_top && is_written(pipeline_index_name) && is_there(pipeline_index_name))
      set_aside_.emplace_back(pipeline_index_name);
  }

  /// The files of weights that the save would replace or remove.
  std::vector<std::string> old_weights() const {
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

  bool has_old_weights() const {
    return is_in_place_ || (options_.force && (!set_aside_.empty() || !old_weights().empty()));
  }

  void check_free() const {
    if (options_.force) return;
    refuse_existing(location_);
    for (const std::string& name : old_weights()) refuse_existing(location_ / name);
    if (is_in_place_) return;
    for (const auto* list : {&names_, &set_aside_}) {
      for (const std::string& name : *list) refuse_existing(location_ / name);
    }
  }

  Staged stage_set(const WeightSet& set, const TransferOptions& transfer) const {
    // PEFT and Diffusers load an adapter only from one file.
    const std::uint64_t limit =
        is_adapter_stem(set.stem)
            ? options_.max_shard_bytes.value_or(std::max<std::uint64_t>(1, set.bytes))
            : largest_shard(options_);
    return stage_shards(set.checkpoint, folder_->subfolder(set.subfolder),
                        {.max_shard_bytes = limit,
                         .durable = options_.durable,
                         .transfer = transfer,
                         .stem = set.stem});
  }

  /// The weights never appear without their config, nor a pipeline without its components.
  void commit_new() {
    std::vector<std::string> added;
    const auto commit_copies = [&](bool is_index) {
      for (std::size_t index = 0; index < names_.size(); ++index) {
        if ((names_[index] == pipeline_index_name) != is_index) continue;
        if (!options_.force || !is_there(names_[index])) added.push_back(names_[index]);
        copies_[index].commit();
      }
    };
    try {
      commit_copies(false);
      weights_.front().commit();
    } catch (const Error&) {
      if (old_weights().empty()) {
        for (const std::string& name : added) try_remove(name);
      }
      throw;
    }
    for (Staged& set : std::span(weights_).subspan(1)) set.commit();
    commit_copies(true);
  }

  /// Weights and their config cannot be replaced at once. Where either would be misread with the
  /// other's, the folder has no config in between, and the old one lies beside it under another
  /// name.
  void replace() {
    const std::vector<std::string> left_before = set_aside_by_interrupted_save();
    for (const std::string& name : set_aside_)
      stage_copy(there_->open(name), folder_, name + set_aside_ending).commit();
    for (const std::string& name : set_aside_) {
      const Location path(name);
      folder_->subfolder(path.parent().text())->remove(path.leaf());
    }
    for (Staged& set : weights_) set.commit();
    for (Staged& copy : copies_) copy.commit();
    for (const std::string& name : set_aside_) try_remove(name + set_aside_ending);
    for (const std::string& name : left_before) try_remove(name + set_aside_ending);
  }

  std::vector<std::string> set_aside_by_interrupted_save() const {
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

  void try_remove(const Location& path) const {
    folder_->subfolder(path.parent().text())->try_remove(path.leaf());
  }

  const Model& model_;
  const Input& input_;
  Location location_;
  std::shared_ptr<const Folder> there_;
  const SaveModelOptions& options_;
  Report& report_;
  bool is_in_place_;
  std::vector<std::string> names_;
  std::vector<WeightSet> sets_;
  /// Old files that must be gone before the new weights appear.
  std::vector<std::string> set_aside_;
  std::shared_ptr<OutputFolder> folder_;
  std::vector<Staged> weights_;
  std::vector<Staged> copies_;
};

}  // namespace

Stats save_as_folder(const Model& model, const Location& folder, const SaveModelOptions& options,
                     Report& report) {
  FolderSave save(model, resolved_as_folder(folder), options, report);
  return options.dry_run ? Stats() : save.write();
}

}  // namespace tensorkeep
