#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "core/base/glob_index.hpp"
#include "tensorkeep/partition.hpp"

namespace tensorkeep {

/// The number in the place of `{}`, or 0, for the position of each rule that matches.
using RuleMatches = std::map<std::size_t, std::uint64_t>;

/// Finds the rules that match a name without trying every rule, as a plan may have one for each
/// tensor.
class RuleIndex {
 public:
  /// `plan` outlives it.
  explicit RuleIndex(const Plan& plan);

  /// A rule that is among `matches` already keeps its number.
  void add_matches(const std::string& name, RuleMatches& matches) const;

 private:
  const Plan& plan_;
  GlobIndex candidates_;
};

}  // namespace tensorkeep
