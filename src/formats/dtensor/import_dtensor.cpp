#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/io/folder.hpp"
#include "formats/dtensor/join.hpp"
#include "formats/dtensor/model_sets.hpp"
#include "formats/format.hpp"

namespace tensorkeep::dtensor {
namespace {

bool probe_folder(const Folder& folder, const Listing& listing) {
  return !model_sets_in(folder, listing).empty();
}

void import_folder(const Listing& listing, Collector& out) {
  const std::vector<FileSet> sets = model_sets_in(out.folder(), listing);
  if (sets.empty()) fail(ErrorCode::unavailable, "the folder changed while it was being opened");
  if (sets.size() > 1) {
    fail(ErrorCode::invalid_argument,
         "the folder holds several sets of ranks' files, such as {} and {}. Name a file of one, "
         "with --format dtensor",
         quote(sets[0].pattern), quote(sets[1].pattern));
  }
  join_files(sets.front(), out);
  for (const FileSet& other : file_sets_in(listing)) {
    if (other.pattern != sets.front().pattern)
      out.skip(other.pattern, "these files are not the model's, and are not read");
  }
}

bool probe(const Probe& /*file*/) { return false; }

/// With the format named, one rank's file stands for those of all.
void import_file(const SourcePtr& source, Collector& out) {
  join_files(file_set_of(out.folder(), file_name_of(*source)), out);
}

}  // namespace
}  // namespace tensorkeep::dtensor

namespace tensorkeep {

extern const Format dtensor_format{.name = "dtensor",
                                   .summary = "one file of DTensors for each rank",
                                   .probe = dtensor::probe,
                                   .import = dtensor::import_file,
                                   .probe_folder = dtensor::probe_folder,
                                   .import_folder = dtensor::import_folder,
                                   .has_pickles = true};

}  // namespace tensorkeep
