#include "models/plans/rule_index.hpp"

#include <algorithm>
#include <charconv>
#include <optional>

#include "core/base/glob.hpp"

namespace tensorkeep {
namespace {

/// For a name that the index has found. Empty if it has no number in the place of `{}`.
std::optional<std::uint64_t> number_in(const std::string& pattern, const std::string& name) {
  const std::size_t hole = pattern.find("{}");
  if (hole == std::string::npos) return 0;
  constexpr const char* digits = "0123456789";
  for (std::size_t at = name.find_first_of(digits); at != std::string::npos;) {
    const std::size_t end = std::min(name.find_first_not_of(digits, at), name.size());
    std::uint64_t number = 0;
    if (std::from_chars(&name[at], name.data() + end, number).ec == std::errc() &&
        is_glob_match(pattern.substr(0, hole), name.substr(0, at)) &&
        is_glob_match(pattern.substr(hole + 2), name.substr(end))) {
      return number;
    }
    at = name.find_first_of(digits, end);
  }
  return std::nullopt;
}

/// A pattern with a number is no glob, so its plain start and ending stand for it.
std::vector<std::string> globs_for(const Plan& plan) {
  constexpr std::string_view special = "*?[]\\{}";
  std::vector<std::string> globs;
  globs.reserve(plan.size());
  for (const Rule& rule : plan) {
    std::string& glob = globs.emplace_back(rule.pattern);
    if (glob.find("{}") == std::string::npos) continue;
    const std::size_t first = glob.find_first_of(special);
    glob.replace(first, glob.find_last_of(special) + 1 - first, "*");
  }
  return globs;
}

}  // namespace

RuleIndex::RuleIndex(const Plan& plan) : plan_(plan), candidates_(globs_for(plan)) {}

void RuleIndex::add_matches(const std::string& name, RuleMatches& matches) const {
  for (const std::size_t at : candidates_.matches(name)) {
    if (const auto number = number_in(plan_[at].pattern, name)) matches.emplace(at, *number);
  }
}

}  // namespace tensorkeep
