#pragma once

#include <string_view>
#include <vector>

namespace tensorkeep::code {

/// A closed list of names.
class Words {
 public:
  /// `text` has spaces or line feeds between the names, and outlives the list.
  explicit Words(std::string_view text);

  bool has(std::string_view word) const;
  /// Whether a dotted name is one of the names, or lies inside one as in a package.
  bool has_package_of(std::string_view dotted) const;

 private:
  std::vector<std::string_view> sorted_;
};

/// Whether it is ASCII identifiers with dots between, of which none starts with two underscores.
bool is_dotted_name(std::string_view name);
/// Whether it is a dotted name whose last part starts with a capital.
bool is_class_name(std::string_view name);
/// What follows the last dot.
inline std::string_view last_part(std::string_view dotted) {
  return dotted.substr(dotted.rfind('.') + 1);
}

/// Whether a path leads through Git's own folder, which a scan does not enter.
bool is_in_git(std::string_view path);

inline bool is_digit(char each) { return each >= '0' && each <= '9'; }
inline bool is_name_letter(char each) {
  return is_digit(each) || each == '_' || ((each | 32) >= 'a' && (each | 32) <= 'z');
}

}  // namespace tensorkeep::code
