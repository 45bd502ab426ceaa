#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "app/scan/pieces.hpp"
#include "tensorkeep/error.hpp"

namespace tensorkeep::scanning {

/// A file of a folder, or a member of an archive.
struct Entry {
  /// Relative to that folder or archive. Loaders choose what to do with a file by its name.
  std::string path;
  /// What messages call it.
  std::string name;
  std::function<std::shared_ptr<const Source>()> open;
  /// Whether the user or an index names it as a model's file. It then fails if it is of no known
  /// kind, where another would be listed as not examined.
  bool is_named = false;
  /// What the index of a distributed checkpoint lists in it.
  Pieces pieces = {};
  /// For an index, why the files that it lists cannot all be examined.
  std::optional<Error> fault = {};
  /// If this is set, the entry is only listed.
  std::string why_not_examined = {};
};

/// Marks the entries that indexes among them list: shards, which are loaded as weights whatever
/// their names, the files of a distributed checkpoint, and the chunks of arrays.
void follow_indexes(std::vector<Entry>& entries);

}  // namespace tensorkeep::scanning
