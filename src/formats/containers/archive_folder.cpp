#include "formats/containers/archive_folder.hpp"

#include <algorithm>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/limits.hpp"
#include "core/base/text.hpp"
#include "core/io/folder.hpp"
#include "core/io/read_text.hpp"
#include "formats/containers/window.hpp"
#include "formats/containers/zip.hpp"

namespace tensorkeep {
namespace {

constexpr int longest_chain_of_links = 8;

std::pair<std::string_view, std::string_view> split_leaf(std::string_view path) {
  const std::size_t slash = path.rfind('/');
  if (slash == std::string_view::npos) return {{}, path};
  return {path.substr(0, slash), path.substr(slash + 1)};
}

std::string plain_path(std::string_view name) {
  std::string path = normal_name(name);
  if (path.ends_with('/')) path.pop_back();
  return path;
}

/// Extended attributes, and the Finder's settings.
bool is_added_by_macos(std::string_view path) {
  const std::string_view leaf = split_leaf(path).second;
  return path == "__MACOSX" || path.starts_with("__MACOSX/") || leaf.starts_with("._") ||
         leaf == ".DS_Store";
}

}  // namespace

ArchiveFolder::ArchiveFolder(const std::shared_ptr<const Source>& archive, std::string name,
                             std::uint64_t max_bytes)
    : name_(std::move(name)) {
  const bool is_of_zip = is_zip(peek(*archive, 0, 4));
  for (ArchiveMember& member : list_archive(archive)) add(std::move(member), is_of_zip);
  follow_links();
  std::uint64_t bytes = 0;
  for (const auto& [path, entry] : entries_) {
    list_in_folders(path, entry);
    if (entry.file == nullptr || entry.is_link_target) continue;
    if (entry.file->member.size > max_bytes - bytes) {
      fail(ErrorCode::limit_exceeded,
           "its member {} brings the files past {}. If you trust the archive, raise the limit with "
           "--max-bytes, or --limit expansion=N",
           quote(path), format_bytes(max_bytes));
    }
    bytes += entry.file->member.size;
  }
}

void ArchiveFolder::add(ArchiveMember member, bool is_of_zip) {
  if (leaves_archive(member.name) || member.name.find('\0') != std::string::npos) {
    fail(ErrorCode::unsafe_content,
         "the name of its member {} leads outside the archive. If you trust the archive, unpack "
         "it, and open the folder",
         quote(member.name));
  }
  // Some programs of Windows write its own separator.
  if (is_of_zip) std::ranges::replace(member.name, '\\', '/');
  if (member.kind == ArchiveMember::Kind::folder ||
      (member.name.ends_with('/') && member.size == 0))
    return;
  check_limit(Limit::nesting, std::ranges::count(member.name, '/'));
  const std::string path = plain_path(member.name);
  if (path.empty()) fail_damaged("a member of the archive has no name");
  if (is_added_by_macos(path)) return;
  // GNU tar stores a file that it is given twice as a link to itself.
  if (member.kind == ArchiveMember::Kind::link && plain_path(member.link_target) == path &&
      entries_.contains(path))
    return;
  if (!entries_.insert_or_assign(path, Entry{std::move(member)}).second) repeated_.push_back(path);
}

void ArchiveFolder::follow_links() {
  for (auto& [path, entry] : entries_) {
    Entry* end = &entry;
    for (int count = 0; count < longest_chain_of_links; ++count) {
      if (end->member.kind != ArchiveMember::Kind::link) break;
      const auto next = entries_.find(plain_path(end->member.link_target));
      if (next == entries_.end()) break;
      end = &next->second;
    }
    if (end->member.kind != ArchiveMember::Kind::file) continue;
    entry.file = end;
    // Such as a blob of a Hub cache, whose name says nothing.
    if (end != &entry && split_leaf(end->member.name).second.find('.') == std::string_view::npos)
      end->is_link_target = true;
  }
}

void ArchiveFolder::list_in_folders(const std::string& path, const Entry& entry) {
  FolderEntry listed{.size = entry.file != nullptr ? entry.file->member.size : 0,
                     .is_special = entry.file == nullptr};
  for (std::string_view inner = path;; listed = {.is_folder = true}) {
    const auto [parent, leaf] = split_leaf(inner);
    const auto [folder, is_new] = folders_.try_emplace(std::string(parent));
    listed.name = leaf;
    folder->second.push_back(listed);
    if (!is_new) return;
    if (entries_.contains(parent))
      fail_damaged("the archive has {} both as a file and as a folder", quote(parent));
    check_per_tensor(folders_.size(), 2, "folders in its archive");
    check_limit(Limit::header_bytes, folder_name_bytes_ += parent.size());
    inner = parent;
  }
}

std::string ArchiveFolder::path_of(std::string_view name) const {
  return name_ + "/" + std::string(name);
}

std::vector<std::string> ArchiveFolder::paths() const {
  std::vector<std::string> all;
  for (const auto& [path, entry] : entries_) {
    if (!entry.is_link_target) all.push_back(path);
  }
  return all;
}

Listing ArchiveFolder::list_checked(std::string_view inner) const {
  const auto found = folders_.find(plain_path(inner));
  return found != folders_.end() ? found->second : Listing();
}

std::shared_ptr<const Source> ArchiveFolder::open_checked(std::string_view name) const {
  const std::string path = plain_path(name);
  const auto found = entries_.find(path);
  if (found == entries_.end())
    throw Error(ErrorCode::not_found, "the archive has no such file").in_file(path_of(path));
  const Entry* file = found->second.file;
  if (file == nullptr) {
    const ArchiveMember& member = found->second.member;
    if (member.kind != ArchiveMember::Kind::link)
      throw Error(ErrorCode::unsupported, "this member is a pipe or a device")
          .in_file(path_of(path));
    throw make_error(
        leaves_archive(member.link_target) ? ErrorCode::unsafe_content : ErrorCode::not_found,
        "this member is a link to {}, which is not a file of the archive. Pack the archive again "
        "with the files themselves, as `tar --dereference` does",
        quote(member.link_target))
        .in_file(path_of(path));
  }
  const std::scoped_lock lock(mutex_);
  if (!file->opened) file->opened = file->member.open();
  // Formats go by the last part of a file's name.
  return window(file->opened, {0, file->opened->size()}, path_of(path));
}

}  // namespace tensorkeep
