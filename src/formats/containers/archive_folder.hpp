#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "formats/containers/archive.hpp"
#include "tensorkeep/folder.hpp"

namespace tensorkeep {

/// The folder that unpacking an archive would give, without what macOS adds to one. A link is the
/// member that it leads to, and is special if there is none.
class ArchiveFolder final : public Folder {
 public:
  /// Throws if a name leaves the archive, or the files add up to more than `max_bytes`.
  ArchiveFolder(const std::shared_ptr<const Source>& archive, std::string name,
                std::uint64_t max_bytes);

  std::string path_of(std::string_view name) const override;

  /// The path of everything but folders, sorted. What only a link's target is, is left out.
  std::vector<std::string> paths() const;
  /// The paths of several members, of which the last counts.
  const std::vector<std::string>& repeated() const { return repeated_; }

 private:
  struct Entry {
    ArchiveMember member;
    /// The file that it is or leads to; null if there is none.
    const Entry* file = nullptr;
    bool is_link_target = false;
    /// Kept, so that a compressed member is inflated once.
    mutable std::shared_ptr<const Source> opened = nullptr;
  };

  Listing list_checked(std::string_view inner) const override;
  std::shared_ptr<const Source> open_checked(std::string_view name) const override;

  void add(ArchiveMember member, bool is_of_zip);
  void follow_links();
  void list_in_folders(const std::string& path, const Entry& entry);

  std::string name_;
  std::map<std::string, Entry, std::less<>> entries_;
  std::map<std::string, Listing, std::less<>> folders_{{"", {}}};
  std::uint64_t folder_name_bytes_ = 0;
  std::vector<std::string> repeated_;
  mutable std::mutex mutex_;
};

}  // namespace tensorkeep
