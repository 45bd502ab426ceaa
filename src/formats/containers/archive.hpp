#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tensorkeep/source.hpp"

// Zip and tar archives, seen alike.
namespace tensorkeep {

struct ArchiveMember {
  enum class Kind : std::uint8_t { file, folder, link, special };

  /// As it is stored, and not checked.
  std::string name;
  Kind kind = Kind::file;
  std::uint64_t size = 0;
  /// Relative to the archive's root. It may start with "/" or "..".
  std::string link_target;
  /// Named by `member_name`. It is read in place if it is stored plain, and is otherwise inflated
  /// once for each call. Throws if it is encrypted or sparse, or if its method is not known.
  std::function<std::shared_ptr<const Source>()> open;
};

/// Such as "zip", "tar", "7z" or "RAR", also for kinds that cannot be read; empty if it is no
/// archive. `start` is the first 512 bytes.
std::string_view archive_kind_of(std::string_view start);

/// Every member of a zip or a tar, in order, repeats included. Throws `unsupported` for other
/// kinds, and `corrupt` if members overlap.
std::vector<ArchiveMember> list_archive(const std::shared_ptr<const Source>& source);

/// Whether unpacking could put it outside the folder, on any system.
bool leaves_archive(std::string_view name);

/// The path from the archive's root that a symbolic link called `name` leads to.
std::string target_of_link(std::string_view name, std::string_view target);

}  // namespace tensorkeep
