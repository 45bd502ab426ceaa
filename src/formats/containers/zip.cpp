#include "formats/containers/zip.hpp"

#include <algorithm>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/limits.hpp"
#include "core/base/text.hpp"
#include "formats/containers/cursor.hpp"
#include "formats/containers/window.hpp"

namespace tensorkeep {
namespace {

constexpr std::string_view local_magic = "PK\x03\x04";
constexpr std::string_view entry_magic = "PK\x01\x02";
constexpr std::string_view end_magic = "PK\x05\x06";
constexpr std::string_view end64_magic = "PK\x06\x06";
constexpr std::string_view locator_magic = "PK\x06\x07";
constexpr std::uint64_t end_bytes = 22;
constexpr std::uint64_t end64_bytes = 56;
constexpr std::uint64_t locator_bytes = 20;
constexpr std::uint64_t in_zip64_field = 0xFFFF'FFFF;
constexpr std::uint16_t method_stored = 0;
constexpr std::uint16_t method_deflate = 8;
constexpr std::uint16_t method_zstd = 93;

void check_is_readable(const ZipEntry& entry) {
  if (entry.is_encrypted) {
    fail(ErrorCode::unsupported,
         "this member is encrypted. Unpack the archive with its password first");
  }
  const std::uint16_t method = entry.method;
  if (method == method_stored || method == method_deflate || method == method_zstd) return;
  std::string name = fmt::format("method {}", method);
  for (const auto& [number, known] :
       {std::pair(9, "Deflate64"), std::pair(12, "bzip2"), std::pair(14, "LZMA"),
        std::pair(95, "xz"), std::pair(98, "PPMd")}) {
    if (method == number) name = known;
  }
  fail(ErrorCode::unsupported,
       "this member is compressed with {}, and only deflate and zstd are read in a zip. Unpack the "
       "archive first",
       name);
}

void expect(Cursor& cursor, std::string_view magic, std::string_view part) {
  if (cursor.take(magic.size()) == magic) return;
  fail_damaged("the zip archive's {} is damaged", part);
}

std::optional<std::uint64_t> find_end_record(const Source& source) {
  if (source.size() < end_bytes) return std::nullopt;
  // A comment may follow it.
  const std::uint64_t start = source.size() - std::min(source.size(), 64 * kib + end_bytes);
  const std::string tail = peek(source, start, source.size());
  const std::size_t at = tail.rfind(end_magic, tail.size() - end_bytes);
  return at == std::string::npos ? std::nullopt : std::optional(start + at);
}

/// Python would shift every offset to fit, and so read other members than torch does.
[[noreturn]] void fail_misplaced() {
  fail_damaged("the zip archive's directory is not where its end record says");
}

struct Directory {
  std::uint64_t count = 0;
  Range range;
};

Directory read_end_record(const std::shared_ptr<const Source>& source, std::uint64_t offset) {
  Directory directory;
  if (offset >= locator_bytes && peek(*source, offset - locator_bytes, 4) == locator_magic) {
    const auto listed = Cursor(source, offset - locator_bytes + 8).read<std::uint64_t>();
    if (listed + end64_bytes + locator_bytes != offset) fail_misplaced();
    offset = listed;
    Cursor end(source, offset);
    expect(end, end64_magic, "end record");
    end.skip(28);
    directory.count = end.read<std::uint64_t>();
    directory.range.size = end.read<std::uint64_t>();
    directory.range.offset = end.read<std::uint64_t>();
  } else {
    Cursor end(source, offset + 10);
    directory.count = end.read<std::uint16_t>();
    directory.range.size = end.read<std::uint32_t>();
    directory.range.offset = end.read<std::uint32_t>();
  }
  if (directory.range.exclusive_end() != offset) fail_misplaced();
  return directory;
}

void read_extra_fields(Cursor& cursor, std::uint64_t size, ZipEntry& entry) {
  const std::uint64_t end = cursor.position() + size;
  while (cursor.position() + 4 <= end) {
    const bool is_zip64 = cursor.read<std::uint16_t>() == 1;
    const std::uint64_t length = cursor.read<std::uint16_t>();
    const std::uint64_t field_end = std::min(end, cursor.position() + length);
    for (std::uint64_t* field : {&entry.size, &entry.stored_size, &entry.header_offset}) {
      if (is_zip64 && *field == in_zip64_field && cursor.position() + 8 <= field_end) {
        *field = cursor.read<std::uint64_t>();
      }
    }
    cursor.skip(field_end - cursor.position());
  }
  cursor.skip(end - cursor.position());
}

ZipEntry read_entry(Cursor& cursor) {
  expect(cursor, entry_magic, "directory");
  ZipEntry entry;
  cursor.skip(4);
  entry.is_encrypted = (cursor.read<std::uint16_t>() & 1U) != 0;
  entry.method = cursor.read<std::uint16_t>();
  cursor.skip(4);
  entry.crc = cursor.read<std::uint32_t>();
  entry.stored_size = cursor.read<std::uint32_t>();
  entry.size = cursor.read<std::uint32_t>();
  const auto name_size = cursor.read<std::uint16_t>();
  const auto extra_size = cursor.read<std::uint16_t>();
  const auto comment_size = cursor.read<std::uint16_t>();
  cursor.skip(4);
  entry.is_link = cursor.read<std::uint32_t>() >> 28U == 0xA;  // the type in Unix's mode
  entry.header_offset = cursor.read<std::uint32_t>();
  entry.name = cursor.take(name_size);
  read_extra_fields(cursor, extra_size, entry);
  cursor.skip(comment_size);
  return entry;
}

/// Local headers need not give sizes, so the search goes backwards from the end.
std::string last_member(const std::shared_ptr<const Source>& source) {
  constexpr std::uint64_t searched = 512 * mib;
  constexpr std::uint64_t overlap = kib;
  for (std::uint64_t end = source->size(); end > 0 && source->size() - end < searched;) {
    const std::uint64_t start = end - std::min(end, mib);
    const std::string block = peek(*source, start, end - start + overlap);
    std::string found;
    for (std::size_t at = block.find(local_magic); at < end - start && at + 30 < block.size();
         at = block.find(local_magic, at + 1)) {
      const std::string name = block.substr(at + 30, static_cast<unsigned char>(block[at + 26]));
      if (block[at + 27] == 0 && !name.empty() && printable(name) == name) found = name;
    }
    if (!found.empty()) return found;
    end = start;
  }
  return {};
}

}  // namespace

bool is_zip(std::string_view start) {
  return start.starts_with(local_magic) || start.starts_with(end_magic);
}

LocalHeader read_local_header(const std::shared_ptr<const Source>& source, std::uint64_t offset) {
  Cursor cursor(source, offset);
  expect(cursor, local_magic, "header of this member");
  cursor.skip(22);
  const auto name_size = cursor.read<std::uint16_t>();
  const auto extra_size = cursor.read<std::uint16_t>();
  std::string name(cursor.take(name_size));
  return {std::move(name), cursor.position() + extra_size};
}

std::optional<ZipCut> find_cut(const std::shared_ptr<const Source>& source) {
  if (find_end_record(*source)) return std::nullopt;
  const std::string member = last_member(source);
  return ZipCut{member,
                make_error(ErrorCode::corrupt,
                           "the zip archive is cut off after {} bytes, and has no "
                           "directory. Download or save it again",
                           with_commas(source->size()))
                    .in_file(member.empty() ? source->name() : member_name(*source, member))};
}

Zip::Zip(std::shared_ptr<const Source> source) : source_(std::move(source)) {
  if (const auto cut = find_cut(source_)) throw Error(cut->error);
  const Directory directory = read_end_record(source_, find_end_record(*source_).value_or(0));
  // By its size, since a count of 16 bits may have wrapped.
  Cursor cursor(window(source_, directory.range, source_->name()));
  while (cursor.remaining() > 0 || entries_.size() < directory.count) {
    check_per_tensor(entries_.size() + 1, 2, "members in its archive");
    entries_.push_back(read_entry(cursor));
  }
}

std::shared_ptr<const ZipMember> Zip::open(const ZipEntry& entry) const {
  return open(entry, true);
}

std::shared_ptr<const ZipMember> Zip::open_for_any_order(const ZipEntry& entry) const {
  return open(entry, false);
}

std::shared_ptr<const ZipMember> Zip::open(const ZipEntry& entry, bool is_read_in_order) const {
  const std::string name = member_name(*source_, entry.name);
  return with_file(name, [&] {
    check_is_readable(entry);
    const LocalHeader header = read_local_header(source_, entry.header_offset);
    if (header.name != entry.name ||
        (entry.method == method_stored && entry.size != entry.stored_size)) {
      fail_damaged("its header and the directory disagree");
    }
    auto data = window(source_, {header.data_offset, entry.stored_size}, name);
    if (entry.method == method_stored) return stored_member(std::move(data), entry.crc);
    if (entry.method == method_zstd) {
      // zstd has no largest ratio by which a listed size could be refused.
      if (entry.size > expansion_allowance(source_->size()))
        check_limit(Limit::expansion, get_limit(Limit::expansion) + 1);
      return inflated_member(StreamCodec::zstd, std::move(data), entry.size, entry.crc, spill_);
    }
    if (!is_read_in_order)
      return inflated_member(StreamCodec::deflate, std::move(data), entry.size, entry.crc, spill_);
    return deflated_member(std::move(data), entry.size, entry.crc, spill_);
  });
}

}  // namespace tensorkeep
