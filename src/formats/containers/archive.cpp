#include "formats/containers/archive.hpp"

#include <algorithm>

#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "core/io/file_names.hpp"
#include "core/io/read_text.hpp"
#include "formats/containers/tar.hpp"
#include "formats/containers/zip.hpp"

namespace tensorkeep {
namespace {

/// Members that share their bytes are how a small zip expands without bound.
void check_members_are_apart(const Zip& zip) {
  constexpr std::uint64_t local_header_bytes = 30;
  std::vector<const ZipEntry*> entries;
  entries.reserve(zip.entries().size());
  for (const ZipEntry& entry : zip.entries()) entries.push_back(&entry);
  std::ranges::stable_sort(entries, {}, &ZipEntry::header_offset);
  for (std::size_t at = 1; at < entries.size(); ++at) {
    const ZipEntry& before = *entries[at - 1];
    const std::uint64_t room = entries[at]->header_offset - before.header_offset;
    if (fits(local_header_bytes + before.name.size(), before.stored_size, room)) continue;
    fail_damaged("the zip archive's members {} and {} overlap", quote(before.name),
                 quote(entries[at]->name));
  }
}

/// Python unpacks a link as a file with the same content, so only a plain path counts as one.
std::string path_in_link(const Zip& zip, const ZipEntry& entry) {
  if (!entry.is_link || entry.is_encrypted || entry.size > 4 * kib) return {};
  std::string path = read_text(*zip.open(entry));
  const auto is_odd = [](char each) { return each < ' ' || each > '~' || each == '{'; };
  if (std::ranges::any_of(path, is_odd)) path.clear();
  return path;
}

std::vector<ArchiveMember> list_zip(const std::shared_ptr<const Source>& source) {
  const auto zip = std::make_shared<const Zip>(source);
  check_members_are_apart(*zip);
  std::vector<ArchiveMember> members;
  members.reserve(zip->entries().size());
  for (const ZipEntry& entry : zip->entries()) {
    ArchiveMember& member = members.emplace_back();
    member.name = entry.name;
    member.size = entry.size;
    member.open = [zip, &entry] { return zip->open_for_any_order(entry); };
    if (entry.name.ends_with('/') && entry.size == 0) {
      member.kind = ArchiveMember::Kind::folder;
    } else if (const std::string path = path_in_link(*zip, entry); !path.empty()) {
      member.kind = ArchiveMember::Kind::link;
      member.link_target = target_of_link(entry.name, path);
    }
  }
  return members;
}

}  // namespace

std::string_view archive_kind_of(std::string_view start) {
  if (is_zip(start)) return "zip";
  if (start.starts_with("7z\xBC\xAF\x27\x1C")) return "7z";
  if (start.starts_with("Rar!\x1A\x07")) return "RAR";
  if (start.starts_with("PK\x07\x08PK\x03\x04")) return "split zip";
  return is_tar(start) ? "tar" : "";
}

std::vector<ArchiveMember> list_archive(const std::shared_ptr<const Source>& source) {
  return with_file(source->name(), [&] {
    const std::string_view kind = archive_kind_of(peek(*source, 0, tar_block_bytes));
    if (kind == "zip") return list_zip(source);
    if (kind == "tar") return list_tar(source);
    if (kind.empty()) fail(ErrorCode::unsupported, "the file is not a zip or tar archive");
    fail(ErrorCode::unsupported,
         "this is a {} archive, and only zip and tar archives are read. Unpack it first", kind);
  });
}

bool leaves_archive(std::string_view name) {
  std::string path = "/" + std::string(name) + "/";
  std::ranges::replace(path, '\\', '/');
  const bool has_drive =
      name.size() > 1 && name[1] == ':' && (name[0] | 0x20) >= 'a' && (name[0] | 0x20) <= 'z';
  return has_drive || (!name.empty() && path[1] == '/') || path.find("/../") != std::string::npos;
}

std::string target_of_link(std::string_view name, std::string_view target) {
  const std::string_view folder =
      target.starts_with('/') ? "" : name.substr(0, name.rfind('/') + 1);
  return lexically_normal(std::string(folder).append(target));
}

}  // namespace tensorkeep
