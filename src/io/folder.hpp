#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

#include "tensorkeep/source.hpp"

namespace tensorkeep {

/// Files that a checkpoint refers to by name. Safe to share among threads.
class Folder {
 public:
  Folder() = default;
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  virtual ~Folder() = default;

  /// Throws `unsafe_content` if the name is absolute or leaves the folder. Only the name is judged:
  /// Hub caches are made of links that lead elsewhere.
  std::shared_ptr<const Source> open(std::string_view name) const;

  /// Null if there is no such file.
  std::shared_ptr<const Source> open_if_there(std::string_view name) const;

 private:
  virtual std::shared_ptr<const Source> open_checked(std::string_view name) const = 0;
};

std::shared_ptr<const Folder> local_folder(std::filesystem::path path, bool read_ahead = true);

}  // namespace tensorkeep
