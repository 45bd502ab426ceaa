#include "formats/containers/pickle/literals.hpp"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <utility>
#include <vector>

#include "core/base/arithmetic.hpp"
#include "formats/containers/cursor.hpp"

namespace tensorkeep::pickle {
namespace {

[[noreturn]] void fail_string() { fail_damaged("a string in its pickle is damaged"); }

/// Takes between `fewest` and `most` digits off the front of `rest`.
std::uint32_t take_digits(std::string_view& rest, int base, std::size_t fewest, std::size_t most) {
  std::uint32_t value = 0;
  const char* start = rest.data();
  const auto count = static_cast<std::size_t>(
      std::from_chars(start, start + std::min(most, rest.size()), value, base).ptr - start);
  if (count < fewest) fail_string();
  rest.remove_prefix(count);
  return value;
}

char take_char(std::string_view& rest) {
  if (rest.empty()) fail_string();
  const char first = rest.front();
  rest.remove_prefix(1);
  return first;
}

void append_utf8(std::string& out, std::uint32_t code) {
  if (code > 0x10FFFF) fail_string();
  if (code < 0x80) return out.push_back(static_cast<char>(code));
  unsigned trailing = 1;
  if (code >= 0x800) trailing = code < 0x10000 ? 2 : 3;
  out += static_cast<char>(0xFF80U >> trailing | code >> (6 * trailing));
  while (trailing-- > 0) out += static_cast<char>(0x80U | (code >> (6 * trailing) & 0x3FU));
}

class Latin1Bytes final : public Source {
 public:
  explicit Latin1Bytes(std::shared_ptr<const Source> text) : text_(std::move(text)) {
    std::uint64_t offset = 0;
    text_->scan({0, text_->size()}, [&](std::span<const std::byte> piece) {
      for (const std::byte each : piece) {
        const bool starts_character = (each & std::byte{0xC0}) != std::byte{0x80};
        if (starts_character && size_++ % block == 0) starts_.push_back(offset);
        ++offset;
      }
    });
    starts_.push_back(offset);
  }

  std::string name() const override { return text_->name(); }
  std::uint64_t size() const override { return size_; }
  unsigned depth(Range /*range*/) const override { return text_->depth({0, text_->size()}); }

  void read(std::span<const ReadRequest> requests) const override {
    for (auto [offset, out] : requests) {
      check_range({offset, out.size()});
      while (!out.empty()) {
        const std::string bytes = decode_block(offset / block);
        const std::size_t count =
            std::min<std::uint64_t>(out.size(), bytes.size() - offset % block);
        std::memcpy(out.data(), &bytes[offset % block], count);
        offset += count;
        out = out.subspan(count);
      }
    }
  }

 private:
  static constexpr std::uint64_t block = 16 * kib;

  std::string decode_block(std::size_t index) const {
    const std::uint64_t length = starts_[index + 1] - starts_[index];
    if (length > 2 * block) fail_string();
    const std::string text = peek(*text_, starts_[index], length);
    std::string bytes;
    for (std::string_view rest = text; !rest.empty();) {
      unsigned code = static_cast<std::uint8_t>(take_char(rest));
      if (code >= 0x80) {
        const unsigned second = static_cast<std::uint8_t>(take_char(rest));
        if ((code & 0xFEU) != 0xC2 || (second & 0xC0U) != 0x80) fail_string();
        code = code << 6U | (second & 0x3FU);
      }
      bytes += static_cast<char>(code);
    }
    if (bytes.size() != std::min(block, size_ - index * block)) fail_string();
    return bytes;
  }

  std::shared_ptr<const Source> text_;
  std::uint64_t size_ = 0;
  /// Where each block starts in the text, and then the text's end.
  std::vector<std::uint64_t> starts_;
};

}  // namespace

std::optional<std::int64_t> parse_decimal(std::string_view text) {
  std::int64_t value = 0;
  const auto [end, fault] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (fault != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

std::string decimal_of(std::string_view bytes) {
  if (bytes.size() > sizeof(__int128_t)) return "<large integer>";
  __int128_t value = !bytes.empty() && static_cast<std::int8_t>(bytes.back()) < 0 ? -1 : 0;
  std::ranges::copy(bytes, reinterpret_cast<char*>(&value));
  return fmt::format("{}", value);
}

std::string unescape_bytes(std::string_view quoted) {
  if (quoted.size() < 2 || quoted.front() != quoted.back()) fail_string();
  constexpr std::string_view letters = "abfnrtv\\'\"";
  constexpr std::string_view meanings = "\a\b\f\n\r\t\v\\'\"";
  std::string bytes;
  for (std::string_view rest = quoted.substr(1, quoted.size() - 2); !rest.empty();) {
    const char first = take_char(rest);
    if (first != '\\') {
      bytes += first;
    } else if (!rest.empty() && rest.front() >= '0' && rest.front() <= '7') {
      bytes += static_cast<char>(take_digits(rest, 8, 1, 3));
    } else if (const char letter = take_char(rest); letter == 'x') {
      bytes += static_cast<char>(take_digits(rest, 16, 2, 2));
    } else if (const std::size_t at = letters.find(letter); at != std::string_view::npos) {
      bytes += meanings[at];
    } else {
      bytes += {first, letter};
    }
  }
  return bytes;
}

std::string unescape_text(std::string_view line) {
  std::string text;
  while (!line.empty()) {
    const char first = take_char(line);
    if (first == '\\' && (line.starts_with('u') || line.starts_with('U'))) {
      const std::size_t digits = take_char(line) == 'u' ? 4 : 8;
      append_utf8(text, take_digits(line, 16, digits, digits));
    } else {
      append_utf8(text, static_cast<std::uint8_t>(first));
      if (first == '\\' && line.starts_with('\\')) text += take_char(line);
    }
  }
  return text;
}

std::shared_ptr<const Source> latin1_bytes(std::shared_ptr<const Source> text) {
  return std::make_shared<Latin1Bytes>(std::move(text));
}

}  // namespace tensorkeep::pickle
