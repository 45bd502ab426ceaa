#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tensorkeep/source.hpp"

namespace tensorkeep {

struct FolderEntry {
  std::string name;
  std::uint64_t size = 0;
  bool is_folder = false;
  /// A pipe, a device or a broken link.
  bool is_special = false;
};
/// Sorted by name.
using Listing = std::vector<FolderEntry>;

/// Files that a model refers to by name. Safe to share among threads.
class Folder {
 public:
  Folder() = default;
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  virtual ~Folder() = default;

  /// `name` may lead into a subfolder. Throws `unsafe_content` if it is absolute or leaves the
  /// folder. Only the name is judged: Hub caches are made of links that lead elsewhere.
  std::shared_ptr<const Source> open(std::string_view name) const;
  /// Null if there is no such file.
  std::shared_ptr<const Source> open_if_there(std::string_view name) const;
  /// What is directly in the folder, or in one inside it; nothing if there is no such folder.
  Listing list(std::string_view inner = {}) const;

  /// What messages call a file of it. It holds no secrets.
  virtual std::string path_of(std::string_view name) const = 0;
  /// What the folder itself is called, and so the model in it: by default, the end of its path.
  virtual std::string name() const;
  /// False if `list` can miss files that `open` would find, as over HTTP.
  virtual bool lists_everything() const { return true; }

 protected:
  // A subclass gets only names that stay inside the folder.

  /// In any order.
  virtual Listing list_checked(std::string_view inner) const = 0;
  /// Throws `not_found` if there is no such file.
  virtual std::shared_ptr<const Source> open_checked(std::string_view name) const = 0;
};

}  // namespace tensorkeep
