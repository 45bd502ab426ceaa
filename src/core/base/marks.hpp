#pragma once

#include <string_view>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"

namespace tensorkeep {

/// A separator or a decimal mark as a user gives it: itself or, as some are hard to type, its name.
inline char parse_mark(std::string_view text) {
  if (text.size() == 1) return text.front();
  const std::string name = lower_case(text);
  if (name == "tab" || name == "\\t") return '\t';
  if (name == "space") return ' ';
  if (name == "comma") return ',';
  if (name == "semicolon") return ';';
  if (name == "point") return '.';
  fail(ErrorCode::invalid_argument,
       "{} is neither one ASCII character nor one of tab, space, comma, semicolon and point",
       quote(text));
}

inline bool is_yes(std::string_view text) {
  if (text != "yes" && text != "no")
    fail(ErrorCode::invalid_argument, "{} is neither yes nor no", quote(text));
  return text == "yes";
}

}  // namespace tensorkeep
