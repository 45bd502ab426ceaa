#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/io/folder.hpp"
#include "formats/deepspeed/files.hpp"
#include "formats/deepspeed/misplaced.hpp"
#include "formats/deepspeed/partitions.hpp"
#include "formats/ranks/rank_files.hpp"
#include "tensorkeep/transform.hpp"

namespace tensorkeep::deepspeed {
namespace {

constexpr std::uint64_t max_ranks = 1 << 20;
/// torch counts steps in an F32, which stops here.
constexpr std::uint64_t max_counted_steps = 1 << 24;

[[noreturn]] void fail_mixed(std::string_view what) {
  fail(ErrorCode::corrupt,
       "the file differs from the first rank's in {}, so it is from another save. Keep the files "
       "of one",
       what);
}

/// Reads the files of one checkpoint, and gives the collector its model.
class Joiner {
 public:
  /// `prefix` leads from the collector's folder to the checkpoint's, which has this listing.
  Joiner(std::string prefix, Listing listing, Collector& out)
      : prefix_(std::move(prefix)), listing_(std::move(listing)), out_(out) {}

  void run() {
    check_only_data_parallel(listing_);
    read_optimizers();
    read_models();
    for (const NamedTensor& entry : model_.module) module_names_.insert(entry.name);
    const std::set<std::string> buffers(model_.buffers.begin(), model_.buffers.end());
    for (const auto& [name, tensor] : model_.module) {
      if (buffers.contains(name)) add(name, tensor);
    }
    add_frozen();
    for (const auto& [name, tensor] : join_trained(model_.groups, optimizers_)) add(name, tensor);
    add_the_rest();
    check_optimizers_ranks();
    check_frozen_ranks();
    compare_steps();
    report_missing_frozen();
    report();
  }

 private:
  std::uint64_t stage() const { return optimizers_.front().stage; }

  bool has(const std::string& name) const {
    return out_.folder().lists_everything()
               ? find_entry(listing_, name) != nullptr
               : out_.folder().open_if_there(prefix_ + name) != nullptr;
  }

  std::string path_of(const std::string& name) const {
    if (!out_.folder().lists_everything() || has(name)) return prefix_ + name;
    fail(ErrorCode::not_found,
         "the checkpoint lacks {}: a rank did not finish its save, or its file was not copied. "
         "Gather the files of all ranks in the one folder",
         quote(prefix_ + name));
  }

  void read_optimizers() {
    const auto is_of_bf16 = [](const FolderEntry& entry) {
      return entry.name.starts_with("bf16_") && is_partition_name(entry.name);
    };
    is_bf16_ = std::ranges::any_of(listing_, is_of_bf16) || has(optimizer_name(true, 0));
    const auto take = [&](std::size_t /*index*/, const state::Value& root) {
      OptimizerState own = read_optimizer_state(root);
      if (!optimizers_.empty()) check_alike(own, optimizers_.front());
      optimizers_.push_back(std::move(own));
    };
    ranks::visit_states({path_of(optimizer_name(is_bf16_, 0))}, out_, take);
    const std::uint64_t count = optimizers_.front().ranks;
    if (count > max_ranks) fail_damaged("the checkpoint claims {} ranks", with_commas(count));
    std::vector<std::string> others;
    for (std::uint64_t rank = 1; rank < count; ++rank)
      others.push_back(path_of(optimizer_name(is_bf16_, rank)));
    check_no_other_ranks(listing_, is_bf16_, count);
    ranks::visit_states(others, out_, take);
  }

  static void check_alike(const OptimizerState& own, const OptimizerState& first) {
    if (own.stage != first.stage) fail_mixed("its stage");
    if (own.ranks != first.ranks) fail_mixed("the number of ranks");
    if (own.step && first.step && *own.step != *first.step)
      fail_mixed(fmt::format("its step ({} and {})", *own.step, *first.step));
    if (own.gaps != first.gaps ||
        !std::ranges::equal(own.groups, first.groups, {}, &Tensor::dtype, &Tensor::dtype))
      fail_mixed("its groups of parameters");
  }

  void read_models() {
    std::vector<std::string> names;
    if (stage() < 3) names.push_back(path_of(whole_model_name));
    for (std::size_t rank = 0; stage() == 3 && rank < optimizers_.size(); ++rank)
      names.push_back(path_of(model_name(rank)));
    std::optional<std::int64_t> step;
    ranks::visit_states(names, out_, [&](std::size_t rank, const state::Value& root) {
      if (rank == 0) {
        model_ = read_model_state(root);
        step = root["global_steps"].integer();
      }
      if (root["global_steps"].integer() != step) fail_mixed("its global_steps");
      if (!model_.frozen) return;
      const std::vector<Tensor> parts = read_frozen_parts(root, *model_.frozen);
      frozen_parts_.resize(parts.size());
      for (std::size_t at = 0; at < parts.size(); ++at) frozen_parts_[at].push_back(parts[at]);
    });
  }

  bool has_scales(const std::string& name) const {
    return module_names_.contains(name + ".absmax");
  }

  /// As zero_to_fp32.py, this makes floats F32.
  void add(const std::string& name, Tensor tensor) {
    // bitsandbytes may keep its codes in a tensor of floats.
    if (is_wide_float(tensor.dtype()) && tensor.dtype() != DType::f32 && !has_scales(name))
      tensor = cast(tensor, DType::f32);
    if (!added_.emplace(name, tensor).second)
      fail_damaged("the checkpoint lists the parameter {} twice", quote(name));
    out_.add(name, [&] { return tensor; });
  }

  void add_frozen() {
    for (std::size_t at = 0; at < frozen_parts_.size(); ++at) {
      const Parameter& parameter = (*model_.frozen)[at];
      const std::vector<Tensor>& parts = frozen_parts_[at];
      add(parameter.name, stage() < 3 ? parts.front() : with_tensor(parameter.name, [&] {
            return join_frozen(parameter.shape, parts);
          }));
    }
  }

  /// The further names of parameters, and whatever only the module's own state dict has, as it has
  /// the frozen parameters of stage 1.
  void add_the_rest() {
    const std::map<std::string, std::string> first_names(model_.shared.begin(),
                                                         model_.shared.end());
    // DeepSpeed misses a module that one parent holds twice, and its old releases list no names.
    std::map<std::string, Tensor> by_place;
    for (const auto& [name, tensor] : model_.module) {
      const auto joined = added_.find(name);
      if (joined != added_.end()) by_place.emplace(ranks::place_of(tensor), joined->second);
    }
    by_place.erase("");
    const auto add_if_shared = [&](const std::string& name) {
      const auto first = first_names.find(name);
      if (first != first_names.end() && !added_.contains(name) && added_.contains(first->second))
        add(name, added_.at(first->second));
    };
    for (const auto& [name, tensor] : model_.module) {
      add_if_shared(name);
      if (added_.contains(name)) continue;
      if (const auto same = by_place.find(ranks::place_of(tensor)); same != by_place.end()) {
        add(name, same->second);
      } else if (stage() == 3 && tensor.shape() == Shape{0}) {
        constexpr const char* reason =
            "DeepSpeed saved no values for this parameter, so the model lacks it";
        out_.skip(name, reason);
        out_.warn(name, reason);
      } else {
        add(name, tensor);
        if (tensor.bytes() > 0 && tensor.layout())
          by_place.emplace(ranks::place_of(tensor), added_.at(name));
      }
    }
    for (const auto& [name, first] : model_.shared) add_if_shared(name);
  }

  void check_optimizers_ranks() {
    const auto file_of = [&](std::size_t rank) { return prefix_ + optimizer_name(is_bf16_, rank); };
    if (const auto found = find_by_fragments(model_.groups, optimizers_)) {
      fail(ErrorCode::corrupt,
           "{} holds the part of rank {}, so a file was copied under a wrong name. Copy the "
           "checkpoint again",
           quote(file_of(found->rank)), found->owner);
    }
    std::vector<std::vector<Tensor>> flats;
    flats.reserve(optimizers_.size());
    for (const OptimizerState& rank : optimizers_) flats.push_back(rank.groups);
    const auto found = find_by_samples(flats);
    if (!found) return;
    // Layers may start as copies of each other, and a warm-up's first step changes nothing.
    if (model_.steps.value_or(0) < 2)
      return warn_of_copy(file_of(found->rank), file_of(found->owner));
    fail(ErrorCode::corrupt,
         "{} has the same trained weights as {}, so one was copied over the other. Copy the "
         "checkpoint again",
         quote(file_of(found->rank)), quote(file_of(found->owner)));
  }

  void check_frozen_ranks() {
    if (stage() < 3) return;
    std::vector<std::vector<Tensor>> by_rank(optimizers_.size());
    for (const std::vector<Tensor>& parts : frozen_parts_) {
      for (std::size_t rank = 0; rank < parts.size(); ++rank) by_rank[rank].push_back(parts[rank]);
    }
    if (const auto found = find_by_samples(by_rank))
      warn_of_copy(prefix_ + model_name(found->rank), prefix_ + model_name(found->owner));
  }

  void warn_of_copy(const std::string& file, const std::string& other) {
    out_.warn(file, fmt::format("this file has the same weights as {}. If one was copied over the "
                                "other, the model is wrong: copy the checkpoint again",
                                quote(other)));
  }

  void compare_steps() {
    const OptimizerState& first = optimizers_.front();
    if (!first.step || !first.counts_each_step || !model_.steps ||
        *model_.steps > max_counted_steps)
      return;
    const double ahead = *first.step - static_cast<double>(*model_.steps);
    if (ahead == 0 || (ahead == 1 && first.may_have_first_step)) return;
    out_.warn("global_steps",
              fmt::format("the model's files are from step {}, and the optimizer's from step {}. "
                          "Unless the optimizer was reset during training, the folder mixes two "
                          "saves, and the buffers do not belong to the trained weights",
                          *model_.steps, *first.step));
  }

  /// Stage 1 never records its frozen parameters, so only their traces tell that some are missing.
  void report_missing_frozen() {
    std::set<std::string> missing(model_.emptied_modules.begin(), model_.emptied_modules.end());
    for (const auto& [name, first] : model_.shared) {
      if (!added_.contains(first)) missing.insert(first);
    }
    if (stage() == 1 && !missing.empty()) {
      out_.warn("frozen parameters",
                fmt::format("the checkpoint lacks {} and perhaps others, as after "
                            "exclude_frozen_parameters. Take them from the weights that training "
                            "started from",
                            quote(*missing.begin())));
    } else if (stage() > 1 && !model_.frozen) {
      out_.warn("frozen parameters",
                "the checkpoint does not record them, as after exclude_frozen_parameters. If the "
                "model has any, take them from the weights that training started from");
    }
  }

  void report() {
    out_.skip("optimizer_state_dict", "the optimizer's own state, such as Adam's moments");
    for (Skipped& entry : model_.others) {
      if (entry.is_tensor) {
        out_.refuse(entry.name, std::move(entry.reason));
      } else {
        out_.skip(entry.name, std::move(entry.reason));
      }
    }
  }

  std::string prefix_;
  Listing listing_;
  Collector& out_;
  bool is_bf16_ = false;
  std::vector<OptimizerState> optimizers_;
  ModelState model_;
  std::set<std::string> module_names_;
  /// For each frozen parameter, each rank's part.
  std::vector<std::vector<Tensor>> frozen_parts_;
  std::map<std::string, Tensor> added_;
};

bool probe_folder(const Folder& folder, const Listing& listing) {
  if (folder.lists_everything()) {
    const FolderEntry* latest = find_entry(listing, latest_name);
    const bool may_have_tags = std::ranges::any_of(listing, &FolderEntry::is_folder) ||
                               find_entry(listing, "zero_to_fp32.py") != nullptr;
    return lists_partitions(listing) ||
           (may_have_tags && latest != nullptr && !latest->is_folder && !latest->is_special);
  }
  try {
    return folder.open_if_there(latest_name) || has_first_partition(folder);
  } catch (const Error& error) {
    // A bucket that cannot be listed denies what it lacks.
    if (error.code() != ErrorCode::io) throw;
    return false;
  }
}

void import_folder(const Listing& listing, Collector& out) {
  const Folder& folder = out.folder();
  const auto tag = lists_partitions(listing) ? std::nullopt : latest_tag(folder);
  if (!tag) return Joiner("", listing, out).run();
  Listing inner = folder.list(*tag);
  if (folder.lists_everything() && !lists_partitions(inner)) {
    check_only_data_parallel(inner);
    if (find_entry(inner, whole_model_name) != nullptr) {
      fail(ErrorCode::not_found,
           "the checkpoint {} has no partitions of ZeRO. If it was saved without ZeRO, name its {} "
           "and take `--root module`",
           quote(*tag), whole_model_name);
    }
    fail(ErrorCode::not_found,
         "the file 'latest' names {}, and there is no such checkpoint. Name the folder of one",
         quote(*tag));
  }
  Joiner(tag->ends_with('/') ? *tag : *tag + "/", std::move(inner), out).run();
}

bool probe(const Probe& /*file*/) { return false; }

/// With the format named, any file of a checkpoint stands for all of them.
void import_file(const SourcePtr& /*source*/, Collector& out) {
  Joiner("", out.folder().list(), out).run();
}

}  // namespace
}  // namespace tensorkeep::deepspeed

namespace tensorkeep {

extern const Format deepspeed_format{.name = "deepspeed",
                                     .summary = "DeepSpeed's ZeRO checkpoints",
                                     .probe = deepspeed::probe,
                                     .import = deepspeed::import_file,
                                     .probe_folder = deepspeed::probe_folder,
                                     .import_folder = deepspeed::import_folder,
                                     .has_pickles = true};

}  // namespace tensorkeep
