#include "app/scan/members.hpp"

#include <map>

#include "core/base/arithmetic.hpp"
#include "core/base/fail.hpp"
#include "core/base/limits.hpp"
#include "core/base/text.hpp"
#include "core/io/file_names.hpp"
#include "formats/containers/archive.hpp"
#include "formats/containers/cursor.hpp"
#include "formats/containers/window.hpp"

namespace tensorkeep::scanning {
namespace {

using Kind = ArchiveMember::Kind;

constexpr unsigned most_links = 8;
/// Linux unpacks no longer one.
constexpr std::size_t longest_path = 4096;
constexpr const char* unpacker = "tar, unzip, or Python's extractall with no filter";

/// Without "./", and without a slash at its end.
std::string plain_path(const std::string& name) {
  std::string path = lexically_normal(name);
  if (path.ends_with('/')) path.pop_back();
  return path;
}

class Links {
 public:
  explicit Links(const std::vector<ArchiveMember>& members) {
    for (const ArchiveMember& member : members) {
      if (std::max(member.name.size(), member.link_target.size()) > longest_path) {
        fail(ErrorCode::unsupported,
             "the member {} has a path of more than {} bytes. Pack the files under shorter names",
             quote(member.name), with_commas(longest_path));
      }
      std::string path = plain_path(member.name);
      if (member.kind == Kind::link) links_.insert(path);
      last_[std::move(path)] = &member;
    }
  }

  /// Whether a folder on the way is a link. Where that leads is up to the file system. `name` has
  /// no "..".
  bool is_behind_link(std::string_view name) const {
    if (links_.empty()) return false;
    if (links_.contains(".")) return true;
    std::string folder;
    for (std::size_t end = 0; (end = name.find('/')) != std::string_view::npos;
         name.remove_prefix(end + 1)) {
      const std::string_view part = name.substr(0, end);
      if (part.empty() || part == ".") continue;
      folder.append(folder.empty() ? "" : "/").append(part);
      if (links_.contains(folder)) return true;
    }
    return false;
  }

  /// Null for a folder, whose files are members themselves.
  const ArchiveMember* target_of(const ArchiveMember& link) const {
    const ArchiveMember* member = &link;
    for (unsigned count = 0; count < most_links && member->kind == Kind::link; ++count) {
      const std::string path = plain_path(member->link_target);
      const auto found = last_.find(path);
      if (found != last_.end()) {
        member = found->second;
      } else if (const auto inside = last_.lower_bound(path + '/');
                 path == "." || (inside != last_.end() && inside->first.starts_with(path + '/'))) {
        return nullptr;
      }
    }
    return member->kind == Kind::folder ? nullptr : member;
  }

 private:
  std::map<std::string, const ArchiveMember*> last_;
  std::set<std::string> links_;
};

std::optional<CodeFinding> harm_of(const ArchiveMember& member, const Links& links) {
  const auto finding = [&](const char* kind, std::string place) {
    return CodeFinding{kind, member.name, unpacker, std::move(place)};
  };
  if (leaves_archive(member.name))
    return finding("archive_escape", "a member whose name leads out of the archive");
  if (links.is_behind_link(member.name))
    return finding("archive_escape", "a member that is written through a link");
  if (member.kind == Kind::link && leaves_archive(plain_path(member.link_target)))
    return finding("archive_escape", "a link out of the archive, to " + quote(member.link_target));
  if (member.kind == Kind::special) return finding("archive_device", "a device or a pipe");
  return std::nullopt;
}

std::shared_ptr<const Source> open_nothing() {
  fail(ErrorCode::unsupported, "this link leads to no file of the archive. Pack the file itself");
}

std::shared_ptr<const Source> open_link_too_many() {
  fail_limit(Limit::expansion, "the archive's links repeat its members too often");
}

}  // namespace

Members members_of(const std::shared_ptr<const Source>& archive) {
  const std::vector<ArchiveMember> members = list_archive(archive);
  const Links links(members);
  Members found;
  // A link costs a few bytes, and its target is examined again under its name.
  const double most_linked = static_cast<double>(get_limit(Limit::expansion)) / 4 *
                             static_cast<double>(archive->size() + mib);
  double linked = 0;
  for (const ArchiveMember& member : members) {
    std::string name = member_name(*archive, member.name);
    if (auto harm = harm_of(member, links)) {
      harm->where = name;
      found.findings.push_back(std::move(*harm));
      if (member.kind != Kind::file) continue;
    }
    const ArchiveMember* file = links.target_of(member);
    if (file == nullptr) continue;
    found.files.push_back({plain_path(member.name), std::move(name),
                           file->kind == Kind::file ? file->open : open_nothing});
    if (file == &member) continue;
    linked += static_cast<double>(file->size);
    if (linked > most_linked) found.files.back().open = open_link_too_many;
  }
  follow_indexes(found.files);
  return found;
}

std::optional<std::uint64_t> start_of_trailing_zip(const std::shared_ptr<const Source>& file) {
  constexpr std::uint64_t end_bytes = 22;
  constexpr std::uint64_t zip64_bytes = 56 + 20;
  const std::uint64_t searched = std::min(file->size(), 64 * kib + end_bytes);
  if (searched < end_bytes) return std::nullopt;
  const std::string tail = peek(*file, file->size() - searched, searched);
  constexpr std::string_view signature = "PK\5\6";
  // Searching forwards is vectorised, and most files have no zip.
  if (tail.find(signature) == std::string::npos) return std::nullopt;
  const std::size_t at = tail.rfind(signature, searched - end_bytes);
  if (at == std::string::npos) return std::nullopt;

  std::uint64_t end = file->size() - searched + at;
  const bool is_zip64 = end >= zip64_bytes && peek(*file, end - 20, 4) == "PK\6\7";
  if (is_zip64) end -= zip64_bytes;
  Cursor record(file, end + (is_zip64 ? 40 : 12));
  const auto field = [&]() -> std::uint64_t {
    return is_zip64 ? record.read<std::uint64_t>() : record.read<std::uint32_t>();
  };
  const std::uint64_t size = field();
  const std::uint64_t offset = field();
  if (size == 0 || size > end || peek(*file, end - size, 4) != "PK\1\2") return std::nullopt;
  return end - size - std::min(offset, end - size);
}

}  // namespace tensorkeep::scanning
