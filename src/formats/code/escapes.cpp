#include "formats/code/escapes.hpp"

#include <charconv>

namespace tensorkeep::code {

std::optional<std::uint32_t> leading_hex(std::string_view text, std::size_t digits) {
  if (text.size() < digits) return std::nullopt;
  std::uint32_t number = 0;
  const auto [end, fault] = std::from_chars(text.data(), text.data() + digits, number, 16);
  if (fault != std::errc() || end != text.data() + digits) return std::nullopt;
  return number;
}

void append_utf8(std::string& out, std::uint32_t character) {
  if (character < 0x80) {
    out += static_cast<char>(character);
    return;
  }
  const unsigned following = character < 0x800 ? 1 : character < 0x10000 ? 2 : 3;
  out += static_cast<char>(0xFF80U >> following | character >> 6 * following);
  for (unsigned at = following; at-- > 0;)
    out += static_cast<char>(0x80U | (character >> 6 * at & 63U));
}

std::string lenient_base64(std::string_view text) {
  constexpr std::string_view digits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string bytes;
  std::uint32_t pending = 0;
  unsigned bits = 0;
  for (const char digit : text) {
    const std::size_t value = digits.find(digit);
    if (value == std::string_view::npos) continue;
    pending = pending << 6U | static_cast<std::uint32_t>(value);
    bits += 6;
    if (bits < 8) continue;
    bits -= 8;
    bytes += static_cast<char>(pending >> bits);
  }
  return bytes;
}

}  // namespace tensorkeep::code
