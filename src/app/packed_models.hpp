#pragma once

#include <string>
#include <vector>

#include "formats/collector.hpp"

// Which members of an archive are models, and what they are called.
namespace tensorkeep {

struct PackedModel {
  /// Its folder in the archive; empty for the top.
  std::string folder;
  /// Its file there; empty if the folder as a whole is the model.
  std::string file;

  std::string path() const;
};

/// A file that leads to others, such as an index, comes before them. They may be listed too.
std::vector<PackedModel> find_packed_models(const FolderPtr& archive, const OpenOptions& options);

/// The innermost folder that holds all of several models.
std::string common_folder(const std::vector<PackedModel>& models);

/// A different name for each, which is its path in `common_folder` and has no dot.
std::vector<std::string> packed_model_names(const std::vector<PackedModel>& models);

/// Whether `path` lies in `folder`, at any depth.
inline bool lies_in(std::string_view path, std::string_view folder) {
  return folder.empty() ||
         (path.size() > folder.size() && path.starts_with(folder) && path[folder.size()] == '/');
}

}  // namespace tensorkeep
