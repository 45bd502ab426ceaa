#pragma once

#include <simdjson.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "tensorkeep/error.hpp"
#include "tensorkeep/shape.hpp"

namespace tensorkeep {

using Json = simdjson::dom::element;

/// Python writes integers of any size, NaN and Infinity, and no parser takes them. This puts what
/// `replace` gives in the place of each.
std::string with_python_numbers_replaced(
    std::string_view text, const std::function<std::string(std::string_view)>& replace);

/// Parsed JSON whose top is an object, with checked readings that throw as `code`.
class JsonDocument {
 public:
  /// `role` is what messages call it, such as "the plan". NaN and Infinity read as text.
  JsonDocument(std::string_view text, std::string role, ErrorCode code);

  JsonDocument(const JsonDocument&) = delete;
  JsonDocument& operator=(const JsonDocument&) = delete;
  virtual ~JsonDocument() = default;

  Json root() const { return root_; }
  /// Empty if `object` lacks the key, or has null there.
  static std::optional<Json> find(Json object, std::string_view key);
  /// The same, as a reading of that key.
  std::optional<Json> read(Json object, std::string_view key) const;
  Json field(Json object, std::string_view key) const;

  // `what` names the value in messages.
  simdjson::dom::object object(Json value, std::string_view what) const;
  simdjson::dom::array array(Json value, std::string_view what) const;
  std::string_view text(Json value, std::string_view what) const;
  std::uint64_t count(Json value, std::string_view what) const;
  bool flag(Json value, std::string_view what) const;
  double number(Json value, std::string_view what) const;
  Shape shape(Json value, std::string_view what) const;
  [[noreturn]] void reject(std::string_view what, std::string_view expected) const;

  // A member of `object`, or `absent`.
  std::string_view text_or(Json object, std::string_view key, std::string_view absent = {}) const;
  std::uint64_t count_or(Json object, std::string_view key, std::uint64_t absent) const;
  double number_or(Json object, std::string_view key, double absent) const;
  bool flag_or(Json object, std::string_view key, bool absent) const;

 private:
  virtual void on_read(std::string_view /*key*/) const {}

  template <class T>
  T get(Json value, std::string_view what, std::string_view expected) const;

  std::string role_;
  ErrorCode code_;
  simdjson::dom::parser parser_;
  Json root_;
};

}  // namespace tensorkeep
