#include "formats/dtensor/model_sets.hpp"

#include <algorithm>

#include "core/base/content_fault.hpp"
#include "formats/dtensor/leaves.hpp"
#include "formats/ranks/rank_files.hpp"

namespace tensorkeep::dtensor {
namespace {

/// A folder of many checkpoints must not have them all read.
constexpr std::size_t max_sets_asked = 8;

bool has_dtensors(const Folder& folder, const FileSet& set) {
  const std::string& first = set.names.front();
  if (set.names.size() == 1 && !names_a_rank(first)) return false;
  try {
    pickle::Imports imports;
    const state::SavedState saved = ranks::read_state(folder.open(first), {}, imports);
    return std::ranges::any_of(leaves_of(saved.root()), &Leaf::is_dtensor);
  } catch (const Error& error) {
    if (!is_fault_of_content(error)) throw;
    const bool is_unreadable =
        error.code() == ErrorCode::corrupt || error.code() == ErrorCode::limit_exceeded;
    // That a rank's file cannot be read says more than that the folder holds several files.
    if (set.names.size() > 1 && names_a_rank(first) && is_unreadable) throw;
    return false;
  }
}

}  // namespace

std::vector<FileSet> model_sets_in(const Folder& folder, const Listing& listing) {
  std::vector<FileSet> sets = file_sets_in(listing);
  std::erase_if(sets, is_training_set);
  sets.resize(std::min(sets.size(), max_sets_asked));
  std::erase_if(sets, [&](const FileSet& set) { return !has_dtensors(folder, set); });
  return sets;
}

}  // namespace tensorkeep::dtensor
