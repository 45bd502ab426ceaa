#include "app/rank_checkpoints.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <set>

#include "app/formats.hpp"
#include "app/model_folder.hpp"
#include "app/weight_names.hpp"
#include "core/base/content_fault.hpp"
#include "core/base/text.hpp"
#include "core/io/folder.hpp"
#include "formats/deepspeed/files.hpp"
#include "formats/dtensor/file_sets.hpp"
#include "formats/dtensor/model_sets.hpp"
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
         (name.find("pytorch_model") != std::string::npos ||
          name.find(".safetensors") != std::string::npos);
}

bool is_any_weights(const FolderEntry& entry) {
  const std::string& name = entry.name;
  const bool is_of_accelerate = name.starts_with("random_states_") || name.starts_with("sampler") ||
                                name.starts_with("custom_checkpoint_") ||
                                name.starts_with("dl_state_dict");
  return (is_weights_name(name) || is_foreign_weights_name(name)) && !is_training_state(name) &&
         !is_of_accelerate;
}

/// The file that the folder stands for if no ranks are joined. Empty if there is no such one.
std::optional<std::string> model_by_name(const Listing& listing) {
  try {
    return find_model_in(listing);
  } catch (const Error&) {
    return std::nullopt;  // the caller asks again, unless the ranks make a model
  }
}

/// The tag of the checkpoint that `latest` names; empty unless it has partitions.
std::optional<std::string> valid_tag(const Folder& folder, const Listing& listing) {
  const FolderEntry* latest = find_entry(listing, deepspeed::latest_name);
  if (latest == nullptr || latest->is_folder || latest->is_special) return std::nullopt;
  const auto tag = deepspeed::latest_tag(folder);
  return tag && deepspeed::lists_partitions(folder.list(*tag)) ? tag : std::nullopt;
}

/// Telling DTensors means reading a file, which is spared where the name makes them unlikely.
std::optional<std::string> pattern_of_dtensors(const Folder& folder, Listing listing, bool is_local,
                                               const Model& model) {
  std::erase_if(listing, [&](const FolderEntry& entry) {
    return dtensor::pattern_of(entry.name).empty() ||
           (!dtensor::names_a_rank(entry.name) && (!is_local || shard_stem(entry.name)));
  });
  if (listing.empty()) return std::nullopt;
  std::set<std::string> own;
  for (const ModelFile& file : model.files) own.insert(Location(file.name).leaf());
  std::erase_if(listing, [&](const FolderEntry& entry) { return own.contains(entry.name); });
  const std::vector<dtensor::FileSet> sets = dtensor::model_sets_in(folder, listing);
  return sets.empty() ? std::nullopt : std::optional(sets.front().pattern);
}

/// What merely lies beside a model must not keep it from opening.
template <class Find>
std::optional<std::string> unless_unreadable(const Find& find) {
  try {
    return find();
  } catch (const Error& error) {
    if (error.code() == ErrorCode::cancelled) throw;
    return std::nullopt;
  }
}

void report_unjoined_ranks(const Folder& folder, const Listing& listing, bool is_local,
                           Model& model) {
  const auto warn = [&](const std::string& name, std::string_view what, std::string_view format) {
    change_history(model).left_alone.push_back(
        {as_utf8(name),
         fmt::format("the folder's own weights are taken, and not {}, which may be newer. To join "
                     "the ranks instead, use --format {}",
                     what, format)});
  };
  if (deepspeed::lists_partitions(listing)) {
    warn("*_states.pt", "this DeepSpeed checkpoint", "deepspeed");
  } else if (const auto tag = unless_unreadable([&] { return valid_tag(folder, listing); })) {
    warn(*tag, "this DeepSpeed checkpoint", "deepspeed");
  }
  const auto find_pattern = [&] { return pattern_of_dtensors(folder, listing, is_local, model); };
  if (const auto pattern = unless_unreadable(find_pattern))
    warn(*pattern, "these files of DTensors", "dtensor");
}

void report_unread_weights(const Listing& listing, Model& model) {
  for (const FolderEntry& entry : listing) {
    const std::string& name = entry.name;
    const bool is_reported = is_part_of_ranks(model, entry) || is_adapter_stem(stem_of(name));
    if (entry.is_folder || is_reported || name.ends_with("_states.pt") || !is_any_weights(entry))
      continue;
    change_history(model).left_alone.push_back({as_utf8(name),
                                                "the ranks are joined, and this file beside them "
                                                "is not read. Name it to take it instead"});
  }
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

bool is_saved_partition(const Checkpoint& checkpoint) {
  if (!state::is_saved_state(checkpoint)) return false;
  // This spares other saved states a second parse.
  const auto mentions_zero = [](const auto& entry) {
    return entry.second.find("\"partition_count\"") != std::string::npos ||
           entry.second.find("\"param_shapes\"") != std::string::npos;
  };
  if (std::ranges::none_of(*checkpoint.metadata, mentions_zero)) return false;
  try {
    const state::SavedState saved(checkpoint);
    const state::Value root = saved.root();
    const auto is_placeholder = [](const auto& entry) {
      const auto node = entry.second.tensor_node();
      return node && node->view.shape == Shape{0};
    };
    return !root["optimizer_state_dict"]["partition_count"].is_none() ||
           (!root["param_shapes"].is_none() &&
            std::ranges::any_of(root["module"].pairs(), is_placeholder));
  } catch (const Error& error) {
    if (!is_fault_of_content(error)) throw;
    return false;  // its tensors open even so
  }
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
      (has("param_shapes") && std::ranges::any_of(checkpoint.tensors, is_placeholder)) ||
      is_saved_partition(checkpoint);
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
  if (const auto own = model_by_name(listing)) {
    // Accelerate saves the generators of each rank beside DeepSpeed's checkpoint.
    if (own->starts_with("random_states_")) {
      const bool is_zero =
          unless_unreadable([&] { return valid_tag(folder, listing); }).has_value();
      return is_zero ? &format_named("deepspeed") : nullptr;
    }
    if (deepspeed::is_partition_name(*own)) return &format_named("deepspeed");
    return dtensor::names_a_rank(*own) ? find_folder_format(folder, {{*own}}, "dtensor") : nullptr;
  }
  const bool may_be_zero =
      deepspeed::lists_partitions(listing) || std::ranges::none_of(listing, is_any_weights);
  const Format* zero = may_be_zero ? find_folder_format(folder, listing, "deepspeed") : nullptr;
  return zero != nullptr ? zero : find_folder_format(folder, listing, "dtensor");
}

void report_other_choice(const Folder& folder, const Listing& listing, bool is_local,
                         Model& model) {
  if (joins_ranks(model.format)) {
    report_unread_weights(listing, model);
  } else if (folder.lists_everything()) {
    report_unjoined_ranks(folder, listing, is_local, model);
  }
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
