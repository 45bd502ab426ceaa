#include "formats/containers/tar.hpp"

#include <algorithm>
#include <charconv>
#include <optional>

#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "formats/containers/cursor.hpp"
#include "formats/containers/window.hpp"

namespace tensorkeep {
namespace {

constexpr std::size_t size_at = 124;
constexpr std::size_t checksum_at = 148;
constexpr std::size_t kind_at = 156;
constexpr std::size_t prefix_at = 345;

/// Octal text, or big-endian binary behind a set top bit.
std::optional<std::uint64_t> number_in(std::string_view field) {
  std::uint64_t number = 0;
  if (field.starts_with('\x80')) {
    for (const char byte : field.substr(1)) number = number << 8U | static_cast<std::uint8_t>(byte);
    return number;
  }
  // Python's int() also takes a sign, "0o" and underscores.
  std::string digits(field.substr(0, field.find('\0')));
  std::erase_if(digits, [](char each) { return each < '0' || each > '9'; });
  const char* end = digits.data() + digits.size();
  if (std::from_chars(digits.data(), end, number, 8).ptr != end) return std::nullopt;
  return number;
}

[[noreturn]] void refuse(std::string_view fault) {
  fail(ErrorCode::unsupported, "the tar archive {}, as none that torch writes does. Unpack it",
       fault);
}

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
  return stored && (*stored == magnitude(plain) || *stored == magnitude(as_signed));
}

std::map<std::string, std::shared_ptr<const Source>> read_tar(
    const std::shared_ptr<const Source>& source) {
  std::map<std::string, std::shared_ptr<const Source>> members;
  for (Cursor cursor(source); cursor.remaining() > 0;) {
    const std::string header(cursor.take(tar_block_bytes));
    if (header.find_first_not_of('\0') == std::string::npos) break;
    const auto size = number_in(std::string_view(header).substr(size_at, 12));
    if (!is_tar(header) || !size) {
      fail_damaged("a header of the tar archive is damaged");
    }
    const std::string name = header.substr(0, std::min<std::size_t>(header.find('\0'), 100));
    auto data = window(source, {cursor.position(), *size}, member_name(*source, name));
    cursor.skip(std::min(round_up(*size, tar_block_bytes), cursor.remaining()));
    if (header[kind_at] == 'x') {
      const std::string records = peek(*data, 0, 4 * kib);
      const auto has = [&](const char* key) { return records.find(key) != std::string::npos; };
      if (*size > records.size() || has("path=") || has("size=") || has("GNU.")) {
        refuse("has long names or very large members");
      }
    } else if ((header[kind_at] != '0' && header[kind_at] != '\0') || header[prefix_at] != '\0') {
      refuse("has folders or links");
    } else if (!members.emplace(name, std::move(data)).second) {
      refuse("has " + quote(name) + " twice");
    }
  }
  return members;
}

}  // namespace tensorkeep
