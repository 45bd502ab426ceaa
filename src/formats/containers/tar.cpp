#include "formats/containers/tar.hpp"

#include <algorithm>
#include <charconv>
#include <optional>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/interruption.hpp"
#include "core/base/limits.hpp"
#include "core/base/text.hpp"
#include "formats/containers/cursor.hpp"
#include "formats/containers/window.hpp"

namespace tensorkeep {
namespace {

constexpr std::size_t size_at = 124;
constexpr std::size_t checksum_at = 148;
constexpr std::size_t kind_at = 156;
constexpr std::size_t link_at = 157;
constexpr std::size_t prefix_at = 345;
/// Where the header of a sparse member, and each block of its map, says that another block follows.
constexpr std::size_t has_map_at = 482;
constexpr std::size_t has_more_map_at = 504;

/// Two's complement behind the first byte, which gives the sign. What is too large is clamped.
std::int64_t binary_number_in(std::string_view field) {
  constexpr std::int64_t most = std::int64_t{1} << 54;
  std::int64_t number = field.front() == '\x80' ? 0 : -1;
  for (const char byte : field.substr(1))
    number = std::clamp(number, -most, most) * 256 + static_cast<std::uint8_t>(byte);
  return number;
}

/// Octal text, as Python's int() takes it, or big-endian binary.
std::optional<std::int64_t> number_in(std::string_view field) {
  if (field.starts_with('\x80') || field.starts_with('\xFF')) return binary_number_in(field);
  std::string text(field.substr(0, field.find('\0')));
  const auto is_space = [](char each) {
    return (each >= '\t' && each <= '\r') || (each >= '\x1C' && each <= ' ');
  };
  std::erase_if(text, [&](char each) {
    return is_space(each) || std::string_view("+_oO").find(each) != std::string_view::npos;
  });
  std::int64_t number = 0;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, number, 8).ptr != end) return std::nullopt;
  return number;
}

std::string up_to_nul(std::string_view field) {
  return std::string(field.substr(0, field.find('\0')));
}

[[noreturn]] void fail_tar_header() { fail_damaged("a header of the tar archive is damaged"); }

/// What headers of their own say about the next member.
struct TarExtension {
  std::optional<std::string> name;
  std::optional<std::string> sparse_name;
  std::optional<std::string> link;
  std::optional<std::uint64_t> size;
  bool is_sparse = false;

  bool operator==(const TarExtension&) const = default;
};

/// Of two values, Python would take the first, and GNU tar the last.
template <class Value>
void set_once(std::optional<Value>& field, Value value) {
  if (field && *field != value)
    fail_damaged("the tar archive gives one member two names or two sizes");
  field = std::move(value);
}

/// Each record is "LENGTH KEY=VALUE\n".
void read_pax_records(std::string_view records, TarExtension& next) {
  while (!records.empty() && records.front() != '\0') {
    const std::size_t space = records.find(' ');
    const std::uint64_t length = parse_count(records.substr(0, space)).value_or(0);
    const std::size_t equals = records.substr(0, length).find('=');
    if (length > records.size() || equals == std::string_view::npos || equals < space ||
        records[length - 1] != '\n')
      fail_tar_header();
    const std::string_view key = records.substr(space + 1, equals - space - 1);
    const std::string_view value = records.substr(equals + 1, length - equals - 2);
    records.remove_prefix(length);
    if (key == "path") set_once(next.name, std::string(value));
    if (key == "linkpath") set_once(next.link, std::string(value));
    if (key == "GNU.sparse.name") set_once(next.sparse_name, std::string(value));
    if (key.starts_with("GNU.sparse.")) next.is_sparse = true;
    if (key != "size") continue;
    const auto size = parse_count(value);
    if (!size) fail_tar_header();
    set_once(next.size, *size);
  }
}

class TarLister {
 public:
  explicit TarLister(const std::shared_ptr<const Source>& source) : cursor_(source) {}

  std::vector<ArchiveMember> run() {
    for (std::uint64_t count = 1; cursor_.remaining() > 0; ++count) {
      InterruptionScope::poll();
      // Each member may come with a header for its name and one for its link.
      check_per_tensor(count, 6, "headers in its archive");
      const std::string header(cursor_.take(tar_block_bytes));
      if (header.find_first_not_of('\0') == std::string::npos) break;
      const auto size = number_in(std::string_view(header).substr(size_at, 12));
      if (!is_tar(header) || size.value_or(-1) < 0) fail_tar_header();
      if (std::string_view("xXgLK").find(header[kind_at]) == std::string_view::npos) {
        read_member(header, *size);
      } else {
        read_extension(header[kind_at], *size);
      }
    }
    if (next_ != TarExtension()) fail_damaged("the tar archive is cut off before its last member");
    return std::move(members_);
  }

 private:
  void skip_padding() {
    const std::uint64_t end = round_up(cursor_.position(), tar_block_bytes);
    cursor_.skip(std::min(end - cursor_.position(), cursor_.remaining()));
  }

  void read_extension(char kind, std::uint64_t size) {
    if (const std::uint64_t most = get_limit(Limit::header_bytes) / 3; size > most - text_bytes_) {
      fail_limit(Limit::header_bytes,
                 fmt::format("the long names and attributes of its members take more than {} bytes",
                             with_commas(most)));
    }
    text_bytes_ += size;
    const std::string_view text = cursor_.take(size);
    if (kind == 'L' || kind == 'K') {
      set_once(kind == 'L' ? next_.name : next_.link, up_to_nul(text));
    } else if (kind != 'g') {
      read_pax_records(text, next_);
    } else {
      TarExtension all;
      read_pax_records(text, all);
      if (all != TarExtension())
        fail_damaged("the tar archive gives all its members one name or one size");
    }
    skip_padding();
  }

  static std::string name_in(std::string_view header) {
    const std::string prefix =
        header[kind_at] == 'S' ? "" : up_to_nul(header.substr(prefix_at, 155));
    return prefix + (prefix.empty() ? "" : "/") + up_to_nul(header.substr(0, 100));
  }

  void read_member(std::string_view header, std::uint64_t size) {
    using Kind = ArchiveMember::Kind;
    check_per_tensor(members_.size() + 1, 2, "members in its archive");
    const TarExtension extension = std::exchange(next_, {});
    const char kind = header[kind_at];
    ArchiveMember& member = members_.emplace_back();
    member.name = extension.sparse_name.value_or(extension.name.value_or(name_in(header)));
    while (member.name.size() > 1 && member.name.ends_with('/')) member.name.pop_back();
    if (kind == '1' || kind == '2') {
      const std::string target = extension.link.value_or(up_to_nul(header.substr(link_at, 100)));
      member.kind = Kind::link;
      member.link_target = target_of_link(kind == '2' ? member.name : "", target);
    } else if (kind == '5' || (kind == '\0' && up_to_nul(header.substr(0, 100)).ends_with('/'))) {
      member.kind = Kind::folder;
    } else if (kind == '3' || kind == '4' || kind == '6') {
      member.kind = Kind::special;
    } else {
      member.size = extension.size.value_or(size);
    }
    for (bool has_more = kind == 'S' && header[has_map_at] != '\0'; has_more;)
      has_more = cursor_.take(tar_block_bytes)[has_more_map_at] != '\0';

    const auto open = [source = cursor_.source(), range = Range{cursor_.position(), member.size},
                       name = member.name] {
      return window(source, range, member_name(*source, name));
    };
    if (member.size > cursor_.remaining()) open();  // which says where it is cut off
    member.open = open;
    if (kind == 'S' || extension.is_sparse) {
      member.open = [open]() -> std::shared_ptr<const Source> {
        throw Error(ErrorCode::unsupported,
                    "this member is stored as a sparse file, without its runs of zeros. Unpack the "
                    "archive, or pack it again without --sparse")
            .in_file(open()->name());
      };
    }
    cursor_.skip(member.size);
    skip_padding();
  }

  Cursor cursor_;
  TarExtension next_;
  std::uint64_t text_bytes_ = 0;
  std::vector<ArchiveMember> members_;
};

}  // namespace

bool is_tar(std::string_view start) {
  if (start.size() < tar_block_bytes) return false;
  std::int64_t plain = 0;
  std::int64_t as_signed = 0;
  for (std::size_t at = 0; at < tar_block_bytes; ++at) {
    const char byte = at >= checksum_at && at < kind_at ? ' ' : start[at];
    plain += static_cast<std::uint8_t>(byte);
    as_signed += static_cast<std::int8_t>(byte);
  }
  const auto stored = number_in(start.substr(checksum_at, 8));
  return (stored == plain || stored == as_signed) && number_in(start.substr(size_at, 12));
}

std::vector<ArchiveMember> list_tar(const std::shared_ptr<const Source>& source) {
  return TarLister(source).run();
}

}  // namespace tensorkeep
