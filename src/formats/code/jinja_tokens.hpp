#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tensorkeep::code {

struct JinjaToken {
  /// `print` is "{{", `statement` is "{%", and `close` ends either.
  enum class Kind : std::uint8_t { print, statement, close, name, number, text, sign };

  Kind kind;
  /// For a string, its value.
  std::string text = {};
  /// A string has an escape such as \N{LOW LINE}, whose value is not known here.
  bool is_inexact = false;
};

/// The tokens inside a template's tags, as Jinja's lexer finds them. Text, comments and raw blocks
/// give none. Throws `corrupt` if a tag or a string is not closed.
std::vector<JinjaToken> jinja_tokens(std::string_view text);
[[noreturn]] void reject_template(std::string_view near);

}  // namespace tensorkeep::code
