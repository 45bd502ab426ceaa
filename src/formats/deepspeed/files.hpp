#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "tensorkeep/folder.hpp"

// How DeepSpeed names the files of a checkpoint.
namespace tensorkeep::deepspeed {

/// Holds the name of the folder of the newest checkpoint, which DeepSpeed calls its tag.
inline constexpr const char* latest_name = "latest";
/// Stages 1 and 2 have only this one for the model.
inline constexpr const char* whole_model_name = "mp_rank_00_model_states.pt";

std::string optimizer_name(bool is_bf16, std::uint64_t rank);
/// For stage 3.
std::string model_name(std::uint64_t rank);

/// Whether it is named as the file of one rank of ZeRO.
bool is_partition_name(std::string_view name);
bool lists_partitions(const Listing& listing);
/// Whether DeepSpeed writes it beside the folders of its checkpoints.
bool is_bookkeeping_name(std::string_view name);

/// Whether the folder has the first rank's file, for a folder that cannot be listed.
bool has_first_partition(const Folder& folder);
/// What `latest` names; empty if there is no such file. Throws if the name leaves the folder.
std::optional<std::string> latest_tag(const Folder& folder);

/// Throws if a file is named as a part of a model that is split in another way than ZeRO's.
void check_only_data_parallel(const Listing& listing);
/// Throws if a file is named for a rank that a save by so many ranks does not have.
void check_no_other_ranks(const Listing& listing, bool is_bf16, std::uint64_t count);
[[noreturn]] void fail_parallelism(std::string_view kind, std::string_view sign);

}  // namespace tensorkeep::deepspeed
