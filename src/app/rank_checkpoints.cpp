#include "app/rank_checkpoints.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "app/formats.hpp"
#include "app/model_folder.hpp"
#include "core/base/text.hpp"
#include "core/io/folder.hpp"
#include "formats/deepspeed/files.hpp"
#include "formats/dtensor/file_sets.hpp"
#include "formats/ranks/rank_files.hpp"
#include "models/config/model_config.hpp"
#include "models/plans/manifest.hpp"

namespace tensorkeep {
namespace {

constexpr const char* verl_subfolder = "huggingface";

/// Whether it is a file that a library loads as the model.
bool is_main_weights(const FolderEntry& entry) {
  const std::string& name = entry.name;
  if (name == manifest_name || name == distributed_index_name) return true;
  return !entry.is_folder && is_weights_name(name) && !dtensor::names_a_rank(name) &&
         (name.starts_with("pytorch_model") || name.find(".safetensors") != std::string::npos);
}

bool is_any_weights(const FolderEntry& entry) {
  const std::string& name = entry.name;
  const bool is_of_accelerate = name.starts_with("random_states_") || name.starts_with("sampler") ||
                                name.starts_with("custom_checkpoint_") ||
                                name.starts_with("dl_state_dict");
  return (is_weights_name(name) || is_foreign_weights_name(name)) && !is_training_state(name) &&
         !is_of_accelerate;
}

bool holds_dtensors(Collector& found) {
  const auto names_class = [](const auto& use) {
    return use.first.starts_with("torch.distributed.") && use.first.ends_with(".DTensor");
  };
  if (std::ranges::any_of(found.imports(), names_class)) return true;
  const auto is_shard = [](const NamedTensor& entry) {
    return entry.name.ends_with("_local_tensor");
  };
  return state::is_saved_state(found.checkpoint()) &&
         std::ranges::any_of(found.checkpoint().tensors, is_shard);
}

/// Empty unless the file is a part of a ZeRO checkpoint.
std::string_view part_of_zero(const std::string& name, const Folder* folder,
                              const Checkpoint& checkpoint) {
  const auto has = [&](std::string_view key) {
    return std::ranges::count(checkpoint.skipped, key, &Skipped::name) > 0;
  };
  const auto is_placeholder = [](const NamedTensor& entry) {
    return entry.name.starts_with("module.") && entry.tensor.shape() == Shape{0};
  };
  const bool is_partition =
      deepspeed::is_partition_name(name) || has("optimizer_state_dict.partition_count") ||
      (has("param_shapes") && std::ranges::any_of(checkpoint.tensors, is_placeholder));
  if (is_partition) return "this file is one rank's part of a DeepSpeed checkpoint, and no model";
  if (name == deepspeed::whole_model_name && folder != nullptr && folder->lists_everything() &&
      deepspeed::has_first_partition(*folder))
    return "this file of a DeepSpeed checkpoint lacks the master weights, which the ranks hold";
  return {};
}

}  // namespace

bool joins_ranks(std::string_view format) { return format == "deepspeed" || format == "dtensor"; }

const Format* rank_format_of(const Folder& folder, const Listing& listing) {
  if (std::ranges::any_of(listing, is_main_weights)) return nullptr;
  const bool may_be_zero =
      std::ranges::any_of(listing, deepspeed::is_partition_name, &FolderEntry::name) ||
      std::ranges::none_of(listing, is_any_weights);
  const Format* zero = may_be_zero ? find_folder_format(folder, listing, "deepspeed") : nullptr;
  return zero != nullptr ? zero : find_folder_format(folder, listing, "dtensor");
}

void report_lone_rank(const Source& file, const Folder* folder, Collector& found) {
  const auto advice = [&] {
    const std::string parent = Location(file.name()).parent().without_secrets();
    return fmt::format("To join the ranks, name the folder {}",
                       quote(parent.empty() ? "." : parent));
  };
  std::string_view part = part_of_zero(file_name_of(file), folder, found.checkpoint());
  if (holds_dtensors(found)) {
    part = "this file has only one rank's shards of its DTensors";
    for (Skipped& entry : found.checkpoint().skipped) {
      if (entry.is_tensor && entry.reason.find("DTensor") != std::string::npos)
        entry.reason = "it is a DTensor, and this file has only one rank's shard. " + advice();
    }
  }
  if (part.empty()) return;
  const std::string reason = fmt::format("{}. {}", part, advice());
  found.skip(ranks::other_ranks, reason);
  found.warn(ranks::other_ranks, reason);
}

void take_config_subfolder(const Location& path, Model& model, Input& input) {
  if (model.format != "dtensor" || input.has_config) return;
  const FolderPtr folder = folder_at(path);
  const Listing listing = folder->list();
  const FolderEntry* inner = find_entry(listing, verl_subfolder);
  if (inner == nullptr || !inner->is_folder ||
      find_entry(folder->list(verl_subfolder), config_name) == nullptr)
    return;
  input.folder = (path / verl_subfolder).as_folder();
  input.has_config = true;
  for (const FolderEntry& entry : listing) {
    if (entry.name == verl_subfolder || is_part_of_ranks(model, entry)) continue;
    model.checkpoint.skipped.push_back(
        {entry.name, "it lies outside 'huggingface', which has the model's other files"});
  }
}

bool is_part_of_ranks(const Model& model, const FolderEntry& entry) {
  const std::string& format = history_of(model).input.format;
  const std::string& own = format.empty() ? model.format : format;
  // The reader has reported the sets that it did not read.
  if (own == "dtensor") return !entry.is_folder && !dtensor::pattern_of(entry.name).empty();
  if (own != "deepspeed") return false;
  if (!entry.is_folder) return deepspeed::is_bookkeeping_name(entry.name);
  if (model.files.empty()) return false;
  const Location file(model.files.back().name);
  return ("/" + file.text()).ends_with("/" + entry.name + "/" + file.leaf());
}

}  // namespace tensorkeep
