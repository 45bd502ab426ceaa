#include "models/config/name_regex.hpp"

#include <regex>

namespace tensorkeep {
namespace {

// The library compiles and matches regular expressions by recursion.
constexpr std::size_t longest_pattern = 1000;

#ifdef __GLIBCXX__
constexpr auto regex_flags = std::regex::ECMAScript | std::regex_constants::__polynomial;
#else
constexpr auto regex_flags = std::regex::ECMAScript;
#endif

}  // namespace

std::optional<std::function<bool(const std::string&)>> name_regex(const std::string& pattern) {
  // A counted repeat multiplies the states of a pattern.
  if (pattern.size() > longest_pattern || pattern.find('{') != std::string::npos)
    return std::nullopt;
  try {
    return [regex = std::regex(pattern, regex_flags)](const std::string& name) {
      return name.size() <= longest_pattern && std::regex_match(name, regex);
    };
  } catch (const std::regex_error&) {
    return std::nullopt;
  }
}

}  // namespace tensorkeep
