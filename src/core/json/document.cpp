#include "core/json/document.hpp"

#include <algorithm>
#include <utility>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"

namespace tensorkeep {

std::string with_python_numbers_replaced(
    std::string_view text, const std::function<std::string(std::string_view)>& replace) {
  constexpr std::string_view of_a_word = "+-.0123456789EINaefinty";
  std::string plain;
  for (std::size_t at = 0, end = 0; at < text.size(); at = end) {
    end = std::max(at + 1, std::min(text.find_first_not_of(of_a_word, at), text.size()));
    if (text[at] == '"') {
      while (end < text.size() && text[end] != '"') end += text[end] == '\\' ? 2 : 1;
      ++end;
    }
    const std::string_view word = text.substr(at, end - at);
    const bool is_nonfinite = word == "NaN" || word == "Infinity" || word == "-Infinity";
    const bool is_long =
        word.size() >= 20 && word.find_first_not_of("-0123456789") == std::string_view::npos;
    plain += is_nonfinite || is_long ? replace(word) : word;
  }
  return plain;
}

JsonDocument::JsonDocument(std::string_view text, std::string role, ErrorCode code)
    : role_(std::move(role)), code_(code) {
  text = without_byte_order_mark(text);
  auto status = parser_.parse(text.data(), text.size()).get(root_);
  if (status != simdjson::SUCCESS) {
    const std::string plain = with_python_numbers_replaced(text, [](std::string_view word) {
      return word.size() >= 20 ? std::string(word) + ".0" : json_string(word);
    });
    status = parser_.parse(plain.data(), plain.size()).get(root_);
  }
  if (status == simdjson::MEMALLOC) throw std::bad_alloc();
  if (status != simdjson::SUCCESS) {
    fail(code_,
         "{} is cut off, or is not JSON in UTF-8: it can have no comments or trailing commas",
         role_);
  }
  if (!root_.is_object()) fail(code_, "{} must be a JSON object", role_);
}

void JsonDocument::reject(std::string_view what, std::string_view expected) const {
  fail(code_, "in {}, {} must be {}", role_, quote(what), expected);
}

template <class T>
T JsonDocument::get(Json value, std::string_view what, std::string_view expected) const {
  T result{};
  if (value.get(result) != simdjson::SUCCESS) reject(what, expected);
  return result;
}

std::optional<Json> JsonDocument::find(Json object, std::string_view key) {
  Json value;
  if (object[key].get(value) != simdjson::SUCCESS || value.is_null()) return std::nullopt;
  return value;
}

std::optional<Json> JsonDocument::read(Json object, std::string_view key) const {
  on_read(key);
  return find(object, key);
}

Json JsonDocument::field(Json object, std::string_view key) const {
  const auto value = read(object, key);
  if (!value) reject(key, "given");
  return *value;
}

simdjson::dom::object JsonDocument::object(Json value, std::string_view what) const {
  return get<simdjson::dom::object>(value, what, "an object");
}
simdjson::dom::array JsonDocument::array(Json value, std::string_view what) const {
  return get<simdjson::dom::array>(value, what, "a list");
}
std::string_view JsonDocument::text(Json value, std::string_view what) const {
  return get<std::string_view>(value, what, "a string");
}
std::uint64_t JsonDocument::count(Json value, std::string_view what) const {
  return get<std::uint64_t>(value, what, "a whole number");
}
bool JsonDocument::flag(Json value, std::string_view what) const {
  return get<bool>(value, what, "true or false");
}

double JsonDocument::number(Json value, std::string_view what) const {
  return get<double>(value, what, "a number");
}

std::string_view JsonDocument::text_or(Json object, std::string_view key,
                                       std::string_view absent) const {
  const auto value = read(object, key);
  return value ? text(*value, key) : absent;
}
std::uint64_t JsonDocument::count_or(Json object, std::string_view key,
                                     std::uint64_t absent) const {
  const auto value = read(object, key);
  return value ? count(*value, key) : absent;
}
double JsonDocument::number_or(Json object, std::string_view key, double absent) const {
  const auto value = read(object, key);
  return value ? number(*value, key) : absent;
}
bool JsonDocument::flag_or(Json object, std::string_view key, bool absent) const {
  const auto value = read(object, key);
  return value ? flag(*value, key) : absent;
}

Shape JsonDocument::shape(Json value, std::string_view what) const {
  Shape sizes;
  for (const Json size : array(value, what)) sizes.push_back(count(size, what));
  return sizes;
}

}  // namespace tensorkeep
