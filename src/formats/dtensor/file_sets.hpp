#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tensorkeep/folder.hpp"

// Files whose names differ only in the number of a rank.
namespace tensorkeep::dtensor {

struct FileSet {
  /// Their name, with a star for each number of a rank.
  std::string pattern;
  /// In the order of their numbers.
  std::vector<std::string> names;
};

/// Empty for a name that no rank's file has.
std::string pattern_of(std::string_view name);
/// Whether a number in the name is called a rank's.
bool names_a_rank(std::string_view name);

std::vector<FileSet> file_sets_in(const Listing& listing);
/// The set that has this file. Where the folder cannot be listed, ranks are tried from 0.
FileSet file_set_of(const Folder& folder, const std::string& name);

/// Whether it is named as the state of an optimizer, a scheduler or the like.
bool is_training_set(const FileSet& set);
/// Throws if the names give the number of ranks, and the set has another.
void check_world_size(const FileSet& set);

}  // namespace tensorkeep::dtensor
