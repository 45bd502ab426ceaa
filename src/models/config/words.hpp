#pragma once

#include <algorithm>
#include <string_view>

namespace tensorkeep {

/// A closed list of names, written with spaces between them.
class Words {
 public:
  constexpr Words(const char* text = "") : text_(text) {}

  template <class Test>
  bool any(const Test& test) const {
    for (std::string_view rest = text_; !rest.empty();) {
      const std::string_view word = rest.substr(0, rest.find(' '));
      if (!word.empty() && test(word)) return true;
      rest.remove_prefix(std::min(rest.size(), word.size() + 1));
    }
    return false;
  }
  template <class Visit>
  void each(const Visit& visit) const {
    any([&](std::string_view word) { return visit(word), false; });
  }

  bool contains(std::string_view name) const {
    return any([&](std::string_view word) { return word == name; });
  }
  bool has_start_of(std::string_view name) const {
    return any([&](std::string_view word) { return name.starts_with(word); });
  }
  /// Whether a word is the whole name, or all that follows one of its dots.
  bool has_end_of(std::string_view name) const {
    return any([&](std::string_view word) {
      return name.ends_with(word) &&
             (name.size() == word.size() || name[name.size() - word.size() - 1] == '.');
    });
  }
  bool has_part_of(std::string_view name) const {
    return any([&](std::string_view word) { return name.find(word) != std::string_view::npos; });
  }

 private:
  std::string_view text_;
};

}  // namespace tensorkeep
