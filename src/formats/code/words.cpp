#include "formats/code/words.hpp"

#include <algorithm>

#include "core/base/text.hpp"

namespace tensorkeep::code {

Words::Words(std::string_view text) {
  for (std::size_t at = 0, end = 0; at < text.size(); at = end + 1) {
    end = std::min(text.find_first_of(" \n", at), text.size());
    if (end > at) sorted_.push_back(text.substr(at, end - at));
  }
  std::ranges::sort(sorted_);
}

bool Words::has(std::string_view word) const { return std::ranges::binary_search(sorted_, word); }

bool Words::has_package_of(std::string_view dotted) const {
  if (!is_dotted_name(dotted)) return false;
  for (std::size_t dot = 0; (dot = dotted.find('.', dot)) != std::string_view::npos; ++dot) {
    if (has(dotted.substr(0, dot))) return true;
  }
  return has(dotted);
}

bool is_dotted_name(std::string_view name) {
  return !name.empty() && !name.starts_with('.') && !name.ends_with('.') &&
         !name.starts_with("__") && name.find(".__") == std::string_view::npos &&
         std::ranges::all_of(name, [](char each) { return each == '.' || is_name_letter(each); });
}

bool is_class_name(std::string_view name) {
  return is_dotted_name(name) && last_part(name)[0] >= 'A' && last_part(name)[0] <= 'Z';
}

bool is_in_git(std::string_view path) {
  std::string whole = '/' + lower_case(path) + '/';
  std::ranges::replace(whole, '\\', '/');
  return whole.find("/.git/") != std::string::npos;
}

}  // namespace tensorkeep::code
