#include "formats/deepspeed/files.hpp"

#include <algorithm>
#include <set>

#include "core/base/arithmetic.hpp"
#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/io/folder.hpp"
#include "core/io/read_text.hpp"

namespace tensorkeep::deepspeed {

std::string optimizer_name(bool is_bf16, std::uint64_t rank) {
  return fmt::format("{}zero_pp_rank_{}_mp_rank_00_optim_states.pt", is_bf16 ? "bf16_" : "", rank);
}

std::string model_name(std::uint64_t rank) {
  return fmt::format("zero_pp_rank_{}_{}", rank, whole_model_name);
}

bool is_partition_name(std::string_view name) {
  return (name.starts_with("zero_pp_rank_") || name.starts_with("bf16_zero_pp_rank_")) &&
         name.ends_with("_states.pt");
}

bool lists_partitions(const Listing& listing) {
  return std::ranges::any_of(listing, is_partition_name, &FolderEntry::name);
}

bool is_bookkeeping_name(std::string_view name) {
  return name == latest_name || name == "zero_to_fp32.py" || name == "zero_to_torch.py";
}

bool has_first_partition(const Folder& folder) {
  return folder.open_if_there(optimizer_name(false, 0)) ||
         folder.open_if_there(optimizer_name(true, 0));
}

std::optional<std::string> latest_tag(const Folder& folder) {
  const auto file = folder.open_if_there(latest_name);
  if (!file) return std::nullopt;
  return with_file(file->name(), [&] {
    const std::string tag(trimmed(peek(*file, 0, kib)));
    if (tag.empty() || file->size() > kib || printable(tag) != tag) {
      fail(ErrorCode::corrupt,
           "the file does not name a checkpoint. Name the checkpoint's own folder, such as "
           "global_step100");
    }
    check_name_is_inside(tag);
    return normal_name(tag);
  });
}

void fail_parallelism(std::string_view kind, std::string_view sign) {
  fail(ErrorCode::unsupported,
       "the checkpoint was saved with {} parallelism ({}), and only the partitions of ZeRO can be "
       "joined. Use DeepSpeed's ds_to_universal.py, or the converter of the training framework",
       kind, sign);
}

void check_only_data_parallel(const Listing& listing) {
  const auto refuse = [&](std::string_view kind, bool (*is_sign)(std::string_view)) {
    for (const FolderEntry& entry : listing) {
      if (entry.name.ends_with("_states.pt") && is_sign(entry.name))
        fail_parallelism(kind, "it has " + quote(entry.name));
    }
  };
  refuse("expert", [](std::string_view name) {
    return name.starts_with("expp_rank_") || name.find("expert_") != std::string_view::npos;
  });
  refuse("pipeline", [](std::string_view name) { return name.starts_with("layer_"); });
  refuse("tensor", [](std::string_view name) {
    return name.find("mp_rank_") != std::string_view::npos &&
           name.find("mp_rank_00_") == std::string_view::npos;
  });
}

void check_no_other_ranks(const Listing& listing, bool is_bf16, std::uint64_t count) {
  std::set<std::string> own;
  for (std::uint64_t rank = 0; rank < count; ++rank)
    own.insert({optimizer_name(is_bf16, rank), model_name(rank)});
  for (const FolderEntry& entry : listing) {
    if (!is_partition_name(entry.name) || own.contains(entry.name)) continue;
    fail(ErrorCode::corrupt,
         "{} is not among the files of this save by {}, so the folder mixes two saves. Keep the "
         "files of one",
         quote(entry.name), count_of(count, "rank"));
  }
}

}  // namespace tensorkeep::deepspeed
