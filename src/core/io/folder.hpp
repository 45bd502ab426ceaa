#pragma once

#include <filesystem>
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

/// Whether it can be the name of something directly in a folder.
bool is_entry_name(std::string_view name);
/// Null if there is none.
const FolderEntry* find_entry(const Listing& listing, std::string_view name);
std::vector<std::string> names_of(const Listing& listing);
/// The last part of a source's name.
std::string file_name_of(const Source& source);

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
  /// What is directly in the folder, or in one inside it; nothing if there is no such folder.
  Listing list(std::string_view inner = {}) const;
  /// What messages call a file of it.
  virtual std::string path_of(std::string_view name) const = 0;

 private:
  virtual Listing list_checked(std::string_view inner) const = 0;
  virtual std::shared_ptr<const Source> open_checked(std::string_view name) const = 0;
};

std::shared_ptr<const Folder> local_folder(std::filesystem::path path, bool read_ahead = true);

}  // namespace tensorkeep
