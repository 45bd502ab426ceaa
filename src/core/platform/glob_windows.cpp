// Windows has no `fnmatch`, and its own patterns have no sets and ignore case.
#include <cwctype>

#include "core/platform/glob.hpp"
#include "core/platform/win32_windows.hpp"

namespace tensorkeep::platform {
namespace {

wchar_t take_letter(std::wstring_view& pattern) {
  if (pattern.size() > 1 && pattern.front() == L'\\') pattern.remove_prefix(1);
  const wchar_t letter = pattern.front();
  pattern.remove_prefix(1);
  return letter;
}

/// Whether the set that follows a "[" has the letter. Empty, taking nothing, if it is never closed.
std::optional<bool> take_set(std::wstring_view& pattern, wchar_t letter) {
  std::wstring_view rest = pattern;
  const bool is_negated = rest.starts_with(L'!') || rest.starts_with(L'^');
  if (is_negated) rest.remove_prefix(1);
  bool has_it = false;
  for (bool is_first = true; is_first || !rest.starts_with(L']'); is_first = false) {
    if (rest.empty()) return std::nullopt;
    if (const std::size_t end = rest.find(L":]", 2); rest.starts_with(L"[:") && end != rest.npos) {
      const std::wctype_t kind = std::wctype(to_utf8(rest.substr(2, end - 2)).c_str());
      has_it |= kind != 0 && std::iswctype(letter, kind) != 0;
      rest.remove_prefix(end + 2);
      continue;
    }
    const wchar_t first = take_letter(rest);
    const bool is_range = rest.size() > 1 && rest[0] == L'-' && rest[1] != L']';
    if (is_range) rest.remove_prefix(1);
    const wchar_t last = is_range ? take_letter(rest) : first;
    has_it |= first <= letter && letter <= last;
  }
  pattern = rest.substr(1);
  return has_it != is_negated;
}

/// Takes one item, other than a star, from the front of the pattern.
bool take_match(std::wstring_view& pattern, wchar_t letter) {
  const wchar_t first = pattern.front();
  if (pattern == L"\\") return false;
  const wchar_t own = take_letter(pattern);
  if (first == L'[') return take_set(pattern, letter).value_or(letter == L'[');
  return first == L'?' || own == letter;
}

}  // namespace

bool matches_glob(const std::string& glob, const std::string& text) {
  const std::wstring wide_glob = to_wide(glob);
  const std::wstring wide_text = to_wide(text);
  std::wstring_view pattern = wide_glob;
  std::wstring_view rest = wide_text;
  // Only the latest star need take more, so the time is at most the product of the lengths.
  std::optional<std::wstring_view> after_star;
  std::wstring_view at_star;
  while (!pattern.empty() || !rest.empty()) {
    if (pattern.starts_with(L'*')) {
      pattern.remove_prefix(1);
      after_star = pattern;
      at_star = rest;
    } else if (!pattern.empty() && !rest.empty() && take_match(pattern, rest.front())) {
      rest.remove_prefix(1);
    } else if (after_star && !at_star.empty()) {
      at_star.remove_prefix(1);
      pattern = *after_star;
      rest = at_star;
    } else {
      return false;
    }
  }
  return true;
}

}  // namespace tensorkeep::platform
