#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/base/glob_index.hpp"
#include "models/derive/map_weights.hpp"
#include "tensorkeep/steps.hpp"

namespace tensorkeep {

/// Empty unless `type` names one of GGUF's types of blocks, in any case.
std::optional<DTypeRule> gguf_type_rule(std::string pattern, std::string_view type);

/// Finds the first `DTypeRule` that matches a weight, and remembers which rules were needed.
class DTypeRules {
 public:
  explicit DTypeRules(std::vector<DTypeRule> rules);

  /// For a weight of these names.
  std::optional<DType> find(const std::vector<std::string>& names);
  /// The same for GGUF; null if no rule matches. Rules for blocks count only if `takes_blocks`.
  const DTypeRule* find_rule(const std::vector<std::string>& names, bool takes_blocks);
  /// For a tensor of a GGUF model whose type no rule may set.
  void pass_over(const std::vector<std::string>& names);
  void report_unused(Draft& draft) const;

 private:
  std::vector<DTypeRule> rules_;
  /// Two for each rule: its pattern, and what lies below that.
  GlobIndex globs_;
  std::vector<bool> matched_;
  std::vector<bool> used_;
  std::vector<bool> passed_over_;
};

/// The globs of `keep_float`.
class KeptFloats {
 public:
  explicit KeptFloats(const std::vector<std::string>& globs) : globs_(globs), used_(globs.size()) {}

  bool has(const std::vector<std::string>& names);
  /// Throws if a glob has matched nothing.
  void check_used() const;

 private:
  GlobIndex globs_;
  std::vector<bool> used_;
};

}  // namespace tensorkeep
