#include "app/destination.hpp"
#include "app/folder_plan.hpp"
#include "app/model_folder.hpp"
#include "app/weight_names.hpp"
#include "core/base/interruption.hpp"
#include "models/config/model_config.hpp"

namespace tensorkeep {
namespace {

/// Writes the weights of every component and the other files, and then names them all.
class FolderSave {
 public:
  FolderSave(const Model& model, const FolderPlan& plan, const SaveModelOptions& options)
      : model_(model), plan_(plan), options_(options) {}

  Stats write() {
    std::uint64_t total = 0;
    std::uint64_t before = 0;
    for (const WeightSet& set : plan_.sets()) total += set.bytes;
    const auto& report_progress = options_.transfer.progress;
    const auto progress = [&](std::uint64_t done, std::uint64_t of_this_set) {
      if (!report_progress) return;
      if (plan_.sets().size() == 1) return report_progress(done, of_this_set);
      report_progress(std::min(before + done, total), total);
    };
    const auto keep_alive = [&] { progress(0, 0); };
    folder_ = create_output_folder(plan_.location(),
                                   {.durable = options_.durable, .on_wait = keep_alive});

    Stats stats;
    for (const WeightSet& set : plan_.sets()) {
      const Stats& own =
          weights_.emplace_back(stage_set(set, {options_.transfer.threads, progress})).stats();
      stats = {stats.bytes + own.bytes, own.threads, std::max(stats.passes, own.passes)};
      before += set.bytes;
    }
    {
      const InterruptionScope cancellable([&] { progress(stats.bytes, stats.bytes); });
      plan_.check_free();
      for (const std::string& name : plan_.names())
        copies_.push_back(stage_copy(model_.folder->open(name), folder_, name));
    }
    const InterruptionScope uninterrupted(nullptr);
    plan_.has_old_weights() ? replace() : commit_new();
    return stats;
  }

 private:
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
      for (std::size_t index = 0; index < plan_.names().size(); ++index) {
        if ((plan_.names()[index] == pipeline_index_name) != is_index) continue;
        if (!options_.force || !plan_.is_there(plan_.names()[index]))
          added.push_back(plan_.names()[index]);
        copies_[index].commit();
      }
    };
    try {
      commit_copies(false);
      weights_.front().commit();
    } catch (const Error&) {
      if (plan_.old_weights().empty()) {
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
    const std::vector<std::string> left_before = plan_.set_aside_by_interrupted_save();
    for (const std::string& name : plan_.set_aside())
      stage_copy(plan_.there().open(name), folder_, name + set_aside_ending).commit();
    for (const std::string& name : plan_.set_aside()) {
      const Location path(name);
      folder_->subfolder(path.parent().text())->remove(path.leaf());
    }
    for (Staged& set : weights_) set.commit();
    // The file by which a library recognises a model comes after those that it leads to.
    const auto turn_of = [](const std::string& name) {
      if (name == pipeline_index_name) return 2;
      return name == config_name || name == adapter_config_name ? 1 : 0;
    };
    for (const int turn : {0, 1, 2}) {
      for (std::size_t index = 0; index < copies_.size(); ++index) {
        if (turn_of(plan_.names()[index]) == turn) copies_[index].commit();
      }
    }
    for (const std::string& name : plan_.set_aside()) try_remove(name + set_aside_ending);
    for (const std::string& name : left_before) try_remove(name + set_aside_ending);
  }

  void try_remove(const Location& path) const {
    folder_->subfolder(path.parent().text())->try_remove(path.leaf());
  }

  const Model& model_;
  const FolderPlan& plan_;
  const SaveModelOptions& options_;
  std::shared_ptr<OutputFolder> folder_;
  std::vector<Staged> weights_;
  std::vector<Staged> copies_;
};

}  // namespace

Stats save_as_folder(const Model& model, const Location& folder, const SaveModelOptions& options,
                     Report& report) {
  const FolderPlan plan(model, resolved_as_folder(folder), options, report);
  return options.dry_run ? Stats() : FolderSave(model, plan, options).write();
}

}  // namespace tensorkeep
