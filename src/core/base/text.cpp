#include "core/base/text.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <algorithm>
#include <array>
#include <bit>
#include <charconv>

namespace tensorkeep {
namespace {

struct CodePoint {
  std::uint32_t value;
  std::size_t length;
  bool valid;
};

CodePoint first_code_point(std::string_view text) {
  const auto lead = static_cast<std::uint8_t>(text[0]);
  if (lead < 0x80) return {lead, 1, true};
  const CodePoint invalid{lead, 1, false};
  const auto length = static_cast<std::size_t>(std::countl_one(lead));
  if (length < 2 || length > 4 || length > text.size()) return invalid;
  std::uint32_t value = lead & (0x7FU >> length);
  for (const char next : text.substr(1, length - 1)) {
    const auto byte = static_cast<std::uint8_t>(next);
    if ((byte & 0xC0U) != 0x80) return invalid;
    value = value << 6U | (byte & 0x3FU);
  }
  constexpr std::array<std::uint32_t, 5> smallest{0, 0, 0x80, 0x800, 0x10000};
  const bool surrogate = value >= 0xD800 && value <= 0xDFFF;
  if (value < smallest[length] || value > 0x10FFFF || surrogate) return invalid;
  return {value, length, true};
}

bool acts_on_terminal(std::uint32_t value) {
  const bool control = value < 0x20 || (value >= 0x7F && value <= 0x9F);
  const bool reorders_or_breaks = value == 0x061C || value == 0x200E || value == 0x200F ||
                                  (value >= 0x2028 && value <= 0x202E) ||
                                  (value >= 0x2066 && value <= 0x2069);
  return control || reorders_or_breaks;
}

std::string escape(std::uint32_t value) {
  switch (value) {
    case '\b':
      return "\\b";
    case '\f':
      return "\\f";
    case '\n':
      return "\\n";
    case '\r':
      return "\\r";
    case '\t':
      return "\\t";
    default:
      return fmt::format("\\u{:04x}", value);
  }
}

}  // namespace

bool is_utf8(std::string_view text) {
  while (!text.empty()) {
    const CodePoint point = first_code_point(text);
    if (!point.valid) return false;
    text.remove_prefix(point.length);
  }
  return true;
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& each : lower) {
    if (each >= 'A' && each <= 'Z') each = static_cast<char>(each - 'A' + 'a');
  }
  return lower;
}

std::string printable(std::string_view text) {
  std::string out;
  while (!text.empty()) {
    const CodePoint point = first_code_point(text);
    if (!point.valid) {
      out += fmt::format("\\x{:02x}", point.value);
    } else if (acts_on_terminal(point.value)) {
      out += escape(point.value);
    } else {
      out += text.substr(0, point.length);
    }
    text.remove_prefix(point.length);
  }
  return out;
}

std::string abbreviate(std::string_view text, std::size_t limit) {
  if (text.size() <= limit) return printable(text);
  std::size_t cut = 0;
  while (cut < limit) cut += first_code_point(text.substr(cut)).length;
  return printable(text.substr(0, cut)) + (cut < text.size() ? "..." : "");
}

std::string quote(std::string_view text) { return fmt::format("'{}'", abbreviate(text)); }

void append_json_string(std::string& out, std::string_view text) {
  out += '"';
  for (const char character : text) {
    const auto byte = static_cast<std::uint8_t>(character);
    if (byte < 0x20) {
      out += escape(byte);
      continue;
    }
    if (character == '"' || character == '\\') out += '\\';
    out += character;
  }
  out += '"';
}

std::string with_commas(std::uint64_t number) {
  return fmt::format("{}", fmt::group_digits(number));
}

std::string count_of(std::uint64_t count, std::string_view noun) {
  return with_commas(count) + " " + std::string(noun) + (count == 1 ? "" : "s");
}

std::string format_bytes(std::uint64_t bytes) {
  if (bytes < 1000) return fmt::format("{} B", bytes);
  constexpr std::string_view prefixes = "kMGTPE";
  double value = static_cast<double>(bytes) / 1000;
  std::size_t prefix = 0;
  for (; value >= 999.95; value /= 1000) ++prefix;
  return fmt::format("{:.1f} {}B", value, prefixes[prefix]);
}

std::string format_shape(std::span<const std::uint64_t> shape) {
  constexpr std::size_t shown = 64;
  return fmt::format("[{}{}]", fmt::join(shape.first(std::min(shape.size(), shown)), ", "),
                     shape.size() > shown ? ", ..." : "");
}

std::string as_utf8(std::string_view text) {
  return is_utf8(text) ? std::string(text) : printable(text);
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n";
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(blanks)));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

std::vector<std::string_view> lines_of(std::string_view text) {
  std::vector<std::string_view> lines;
  while (!text.empty()) {
    lines.push_back(text.substr(0, text.find('\n')));
    text.remove_prefix(std::min(text.size(), lines.back().size() + 1));
  }
  return lines;
}

std::optional<std::uint64_t> parse_count(std::string_view text) {
  std::uint64_t number = 0;
  const auto [end, status] = std::from_chars(text.begin(), text.end(), number);
  return status == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

std::string json_string(std::string_view text) {
  std::string json;
  append_json_string(json, text);
  return json;
}

std::pair<std::string_view, std::string_view> split_module(std::string_view name) {
  const std::size_t dot = name.rfind('.');
  if (dot == std::string_view::npos) return {{}, name};
  return {name.substr(0, dot), name.substr(dot + 1)};
}

}  // namespace tensorkeep
