#pragma once

#include <string>

#include "formats/collector.hpp"
#include "models/config/model_files.hpp"
#include "stores/locations/location.hpp"

namespace tensorkeep {

/// A folder of a store, or of an archive.
struct Place {
  /// In an archive, this leads through the archive's file, so no store finds anything there.
  Location path;
  /// Null outside an archive.
  FolderPtr packed = nullptr;

  FolderPtr folder(bool read_ahead = true) const {
    return packed ? packed : folder_at(path, read_ahead);
  }
  Place inner(const std::string& name) const {
    if (name.empty()) return *this;
    return {(path / name).as_folder(), packed ? subfolder(packed, name) : nullptr};
  }
};

}  // namespace tensorkeep
