#include <fmt/format.h>

#include <array>
#include <cmath>

#include "core/base/text.hpp"
#include "formats/containers/gguf.hpp"

namespace tensorkeep::gguf {
namespace {

template <class T>
Value number_value(Kind kind, T number) {
  Value value{kind};
  append_number(value.bytes, number);
  return value;
}

template <class T>
Value list_value(Kind kind, std::span<const T> items) {
  Value value = number_value(Kind::array, static_cast<std::uint32_t>(kind));
  append_number<std::uint64_t>(value.bytes, items.size());
  for (const T& item : items) {
    if constexpr (std::is_same_v<T, std::string>) {
      append_text(value.bytes, item);
    } else {
      append_number(value.bytes, item);
    }
  }
  return value;
}

template <class T>
T take(std::string_view& bytes) {
  T number{};
  std::memcpy(&number, bytes.data(), sizeof number);
  bytes.remove_prefix(sizeof number);
  return number;
}

std::string take_text(std::string_view& bytes) {
  const auto size = take<std::uint64_t>(bytes);
  const std::string_view text = bytes.substr(0, size);
  bytes.remove_prefix(size);
  return as_utf8(text);
}

template <class T>
std::string take_number(std::string_view& bytes) {
  const T number = take<T>(bytes);
  return std::isfinite(static_cast<double>(number)) ? fmt::format("{}", number)
                                                    : fmt::format("\"{}\"", number);
}

std::string take_json(Kind kind, std::string_view& bytes) {
  switch (kind) {
    case Kind::u8:
      return take_number<std::uint8_t>(bytes);
    case Kind::i8:
      return take_number<std::int8_t>(bytes);
    case Kind::u16:
      return take_number<std::uint16_t>(bytes);
    case Kind::i16:
      return take_number<std::int16_t>(bytes);
    case Kind::u32:
      return take_number<std::uint32_t>(bytes);
    case Kind::i32:
      return take_number<std::int32_t>(bytes);
    case Kind::u64:
      return take_number<std::uint64_t>(bytes);
    case Kind::i64:
      return take_number<std::int64_t>(bytes);
    case Kind::f32:
      return take_number<float>(bytes);
    case Kind::f64:
      return take_number<double>(bytes);
    case Kind::flag:
      return take<std::uint8_t>(bytes) != 0 ? "true" : "false";
    case Kind::text:
      return json_string(take_text(bytes));
    case Kind::array:
      break;
  }
  const auto inner = static_cast<Kind>(take<std::uint32_t>(bytes));
  std::string json = "[";
  for (auto left = take<std::uint64_t>(bytes); left > 0; --left) {
    json += take_json(inner, bytes);
    if (left > 1) json += ',';
  }
  return json + "]";
}

}  // namespace

std::size_t fixed_size(Kind kind) {
  constexpr auto sizes = std::to_array<std::size_t>({1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8});
  return sizes.at(static_cast<std::size_t>(kind));
}

Value Value::count(std::uint32_t number) { return number_value(Kind::u32, number); }
Value Value::real(float number) { return number_value(Kind::f32, number); }
Value Value::flag(bool is_set) { return number_value(Kind::flag, is_set); }
Value Value::list(std::span<const std::string> texts) { return list_value(Kind::text, texts); }
Value Value::list(std::span<const float> numbers) { return list_value(Kind::f32, numbers); }
Value Value::list(std::span<const std::int32_t> numbers) { return list_value(Kind::i32, numbers); }

Value Value::text(std::string_view text) {
  Value value{Kind::text};
  append_text(value.bytes, text);
  return value;
}

std::optional<std::uint64_t> Value::as_count() const {
  return fixed_size(kind) > 0 ? parse_count(as_text()) : std::nullopt;
}

std::vector<Value> Value::items() const {
  if (kind != Kind::array) return {};
  std::string_view rest = bytes;
  const auto inner = static_cast<Kind>(take<std::uint32_t>(rest));
  std::vector<Value> found;
  for (auto left = take<std::uint64_t>(rest); left > 0; --left) {
    const std::string_view start = rest;
    take_json(inner, rest);
    found.push_back({inner, std::string(start.substr(0, start.size() - rest.size()))});
  }
  return found;
}

std::string Value::as_text() const {
  std::string_view rest = bytes;
  return kind == Kind::text ? take_text(rest) : take_json(kind, rest);
}

}  // namespace tensorkeep::gguf
