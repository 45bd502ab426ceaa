#include "models/tokenizers/gguf_fields.hpp"

#include <cmath>
#include <cstring>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/platform/numbers.hpp"

namespace tensorkeep::tokenizers {
namespace {

using gguf::Kind;

/// The header's reader has checked every size.
template <class T>
T take_stored(std::string_view& bytes) {
  T number{};
  std::memcpy(&number, bytes.data(), sizeof number);
  bytes.remove_prefix(sizeof number);
  return number;
}

[[noreturn]] void reject_field(const std::string& key, std::string_view expected) {
  fail_damaged("the key {} must be {}", quote(key), expected);
}

}  // namespace

gguf::Value signed_value(std::int32_t number) {
  gguf::Value value{Kind::i32};
  gguf::append_number(value.bytes, number);
  return value;
}

gguf::Value byte_list(std::string_view bytes) {
  gguf::Value value{Kind::array};
  gguf::append_number(value.bytes, static_cast<std::uint32_t>(Kind::u8));
  gguf::append_text(value.bytes, bytes);
  return value;
}

const gguf::Value* GgufFields::read(const std::string& key) {
  read_.insert(key);
  return header_.find(key);
}

std::optional<std::string> GgufFields::text(const std::string& key) {
  const gguf::Value* value = read(key);
  if (value == nullptr) return std::nullopt;
  if (value->kind != Kind::text) reject_field(key, "text");
  return value->as_text();
}

std::optional<bool> GgufFields::flag(const std::string& key) {
  const gguf::Value* value = read(key);
  if (value == nullptr) return std::nullopt;
  if (value->kind != Kind::flag) reject_field(key, "true or false");
  return value->bytes[0] != 0;
}

std::optional<double> GgufFields::number(const std::string& key) {
  const gguf::Value* value = read(key);
  if (value == nullptr) return std::nullopt;
  const std::string digits = value->as_text();
  double number = 0;
  const char* end = digits.data() + digits.size();
  const auto parsed = platform::parse_double(digits, number);
  if (parsed.ec != std::errc() || parsed.ptr != end || !std::isfinite(number))
    reject_field(key, "a number");
  return number;
}

std::optional<GgufFields::List> GgufFields::list(const std::string& key) {
  const gguf::Value* value = read(key);
  if (value == nullptr) return std::nullopt;
  if (value->kind != Kind::array) reject_field(key, "a list");
  std::string_view rest = value->bytes;
  const auto kind = static_cast<Kind>(take_stored<std::uint32_t>(rest));
  const auto size = take_stored<std::uint64_t>(rest);
  return size == 0 ? std::nullopt : std::optional(List{kind, size, rest});
}

std::vector<std::string> GgufFields::texts(const std::string& key) {
  auto found = list(key);
  if (!found) return {};
  if (found->kind != Kind::text) reject_field(key, "a list of texts");
  std::vector<std::string> texts(found->size);
  for (std::string& each : texts) {
    const auto size = take_stored<std::uint64_t>(found->items);
    each = found->items.substr(0, size);
    found->items.remove_prefix(size);
  }
  return texts;
}

std::vector<double> GgufFields::numbers(const std::string& key) {
  auto found = list(key);
  if (!found) return {};
  if (gguf::fixed_size(found->kind) != 4) reject_field(key, "a list of 32-bit numbers");
  std::vector<double> numbers(found->size);
  for (double& each : numbers) {
    each = found->kind == Kind::f32 ? static_cast<double>(take_stored<float>(found->items))
                                    : take_stored<std::int32_t>(found->items);
  }
  return numbers;
}

std::string GgufFields::bytes(const std::string& key) {
  const auto found = list(key);
  if (found && gguf::fixed_size(found->kind) != 1) reject_field(key, "a list of bytes");
  return found ? std::string(found->items) : "";
}

std::vector<std::string> GgufFields::unread(Words starts) const {
  std::vector<std::string> keys;
  for (const auto& [key, value] : header_.fields) {
    if (starts.has_start_of(key) && !read_.contains(key)) keys.push_back(key);
  }
  return keys;
}

}  // namespace tensorkeep::tokenizers
