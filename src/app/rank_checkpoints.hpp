#pragma once

#include <string_view>

#include "formats/format.hpp"
#include "models/derive/history.hpp"

// Checkpoints in which each rank has saved a file of its own.
namespace tensorkeep {

/// Whether it is the name of a format that joins such files.
bool joins_ranks(std::string_view format);

/// Null unless the folder is such a checkpoint, and its names single out no model of another kind.
const Format* rank_format_of(const Folder& folder, const Listing& listing);

/// Warns if the folder has both such a checkpoint and weights of its own, and says how to take
/// the one that `model` is not.
void report_other_choice(const Folder& folder, const Listing& listing, bool is_local, Model& model);

/// If the collector holds one rank's file, says that it is a part, and names the folder.
void report_lone_rank(const Source& file, const Folder* folder, Collector& found);

/// verl keeps the config and the tokenizer in a subfolder, which then stands for the model's own.
void take_config_subfolder(const Location& path, Model& model, Input& input);

/// Whether an entry of a joined model's folder only served to store its weights.
bool is_part_of_ranks(const Model& model, const FolderEntry& entry);

}  // namespace tensorkeep
