#include "formats/state/from_pickle_scalars.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <iterator>
#include <vector>

#include "core/base/text.hpp"
#include "formats/containers/pickle/builder.hpp"

namespace tensorkeep::state::unpickling {
namespace {

// Beyond this, many JSON readers round.
constexpr std::int64_t largest_plain_integer = (std::int64_t{1} << 53) - 1;
constexpr std::size_t max_key_bytes = 4096;
constexpr std::size_t max_key_items = 16;
constexpr unsigned max_key_depth = 3;

struct BigInteger {
  bool is_negative = false;
  /// The magnitude, the lowest part first.
  std::vector<std::uint32_t> parts;

  void multiply_and_add(std::uint32_t factor, std::uint64_t carry) {
    for (std::uint32_t& part : parts) {
      carry += std::uint64_t{part} * factor;
      part = static_cast<std::uint32_t>(carry);
      carry >>= 32U;
    }
    if (carry != 0) parts.push_back(static_cast<std::uint32_t>(carry));
  }
};

BigInteger from_twos_complement(std::string_view bytes) {
  BigInteger number{!bytes.empty() && static_cast<std::int8_t>(bytes.back()) < 0};
  number.parts.resize(bytes.size() / 4 + 1);
  const std::uint32_t flip = number.is_negative ? 0xFFU : 0U;
  for (std::size_t at = 0; at < bytes.size(); ++at)
    number.parts[at / 4] |= (static_cast<std::uint8_t>(bytes[at]) ^ flip) << (8 * (at % 4));
  if (number.is_negative) number.multiply_and_add(1, 1);
  return number;
}

BigInteger from_decimal(std::string_view digits) {
  BigInteger number{digits.starts_with('-')};
  digits.remove_prefix(number.is_negative ? 1 : 0);
  if (digits.empty() || digits.find_first_not_of("0123456789") != std::string_view::npos)
    pickle::fail_irregular("an integer is not in decimal digits");
  while (!digits.empty()) {
    const std::string_view some = digits.substr(0, 9);
    std::uint32_t factor = 1;
    for (std::size_t count = 0; count < some.size(); ++count) factor *= 10;
    number.multiply_and_add(factor, parse_count(some).value_or(0));
    digits.remove_prefix(some.size());
  }
  return number;
}

void append_big_integer(std::string& out, BigInteger number) {
  auto& parts = number.parts;
  while (!parts.empty() && parts.back() == 0) parts.pop_back();
  if (parts.empty()) return out.push_back('0');
  const auto end = std::back_inserter(out);
  fmt::format_to(end, R"({{"int":"{}{:x})", number.is_negative ? "-" : "", parts.back());
  for (auto part = parts.rbegin() + 1; part != parts.rend(); ++part)
    fmt::format_to(end, "{:08x}", *part);
  out += "\"}";
}

/// The shortest text that reads back as the same float, and not as an integer.
void append_float_text(std::string& out, double number) {
  const std::size_t start = out.size();
  fmt::format_to(std::back_inserter(out), "{}", number);
  if (out.find_first_not_of("-0123456789", start) == std::string::npos) out += ".0";
}

/// With each surrogate as Python's "backslashreplace" writes it.
std::string with_surrogates_escaped(std::string_view text) {
  std::string escaped;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const auto byte = [&](std::size_t ahead) -> unsigned {
      return at + ahead < text.size() ? static_cast<std::uint8_t>(text[at + ahead]) : 0U;
    };
    if (byte(0) == 0xED && (byte(1) & 0xE0U) == 0xA0 && (byte(2) & 0xC0U) == 0x80) {
      escaped += fmt::format("\\u{:x}", 0xD000U | (byte(1) & 0x3FU) << 6U | (byte(2) & 0x3FU));
      at += 2;
    } else {
      escaped += text[at];
    }
  }
  return escaped;
}

bool is_text_key(Value key) {
  return key.kind() == Kind::text || key.form() == Form::python2_string;
}

std::string start_of(Value string) {
  if (string.length() == string.text().size())
    return std::string(string.text().substr(0, max_key_bytes));
  return peek(*string.as_source(), 0, max_key_bytes);
}

std::string repr_within(Value key, unsigned depth) {
  if (key.kind() == Kind::none) return "None";
  if (key.kind() == Kind::boolean) return key.integer() == 0 ? "False" : "True";
  if (const auto number = key.integer()) return std::to_string(*number);
  std::string text;
  if (const auto number = key.real()) {
    append_float_text(text, *number);
    return text;
  }
  if (key.kind() == Kind::number) return abbreviate(key.number_text(), max_key_bytes);
  if (key.is_string())
    return (is_text_key(key) ? "" : "b") + quote(with_surrogates_escaped(start_of(key)));
  if (key.callable().text() == "_codecs.encode") return "b" + quote(key.arguments()[0].text());
  if (key.kind() != Kind::tuple || key.size() > max_key_items || depth == max_key_depth)
    return "...";
  for (std::size_t index = 0; index < key.size() && text.size() < max_key_bytes; ++index)
    text.append(index > 0 ? ", " : "").append(repr_within(key[index], depth + 1));
  return fmt::format("({}{})", text, key.size() == 1 ? "," : "");
}

}  // namespace

void append_integer_node(std::string& out, std::int64_t number) {
  if (number >= -largest_plain_integer && number <= largest_plain_integer) {
    const fmt::format_int digits(number);
    out.append(digits.data(), digits.size());
  } else {
    fmt::format_to(std::back_inserter(out), R"({{"int":"{:x}"}})", number);
  }
}

void append_number_node(std::string& out, Value number) {
  if (number.form() == Form::integer_bytes)
    return append_big_integer(out, from_twos_complement(number.whole_text()));
  if (number.form() == Form::plain) return append_big_integer(out, from_decimal(number.text()));
  const auto real = number.real();
  if (!real) pickle::fail_irregular("a float's text cannot be read");
  if (std::isfinite(*real)) return append_float_text(out, *real);
  out += fmt::format(R"({{"float":"{:016x}"}})", std::bit_cast<std::uint64_t>(*real));
}

void append_text_node(std::string& out, std::string_view text) {
  if (is_utf8(text)) return append_json_string(out, text);
  if (!is_utf8(with_surrogates_escaped(text))) pickle::fail_pickle("a string is not UTF-8");
  out += R"({"str":")";
  constexpr std::string_view digits = "0123456789abcdef";
  for (const char each : text) {
    const auto byte = static_cast<std::uint8_t>(each);
    out += {digits[byte >> 4U], digits[byte & 0xFU]};
  }
  out += "\"}";
}

std::string repr_of(Value key) { return repr_within(key, 0); }

std::string name_part_of(Value key) {
  if (!is_text_key(key)) return repr_of(key);
  std::string text = start_of(key);
  return is_utf8(text) ? text : as_utf8(with_surrogates_escaped(text));
}

}  // namespace tensorkeep::state::unpickling
