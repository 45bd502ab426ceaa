#include "models/steps/dtype_rules.hpp"

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "transforms/blocks/block_types.hpp"

namespace tensorkeep {
namespace {

std::vector<std::string> globs_of(const std::vector<DTypeRule>& rules) {
  std::vector<std::string> globs;
  for (const DTypeRule& rule : rules)
    globs.insert(globs.end(), {rule.pattern, rule.pattern + ".*"});
  return globs;
}

}  // namespace

std::optional<DTypeRule> gguf_type_rule(std::string pattern, std::string_view type) {
  for (const BlockType& each : block_types()) {
    if (!each.dtype && lower_case(each.name) == lower_case(type))
      return DTypeRule{.pattern = std::move(pattern), .gguf_type = std::string(each.name)};
  }
  return std::nullopt;
}

DTypeRules::DTypeRules(std::vector<DTypeRule> rules)
    : rules_(std::move(rules)),
      globs_(globs_of(rules_)),
      matched_(rules_.size()),
      used_(rules_.size()) {}

std::optional<DType> DTypeRules::find(const std::vector<std::string>& names) {
  std::size_t first = rules_.size();
  for (const std::string& name : names) {
    for (const std::size_t position : globs_.matches(name)) {
      matched_[position / 2] = true;
      first = std::min(first, position / 2);
    }
  }
  if (first == rules_.size()) return std::nullopt;
  used_[first] = true;
  return rules_[first].dtype;
}

void DTypeRules::report_unused(Draft& draft) const {
  for (std::size_t index = 0; index < rules_.size(); ++index) {
    if (used_[index]) continue;
    draft.left_alone.push_back(
        {rules_[index].pattern,
         matched_[index] ? "this pattern sets no dtype, as an earlier one matches the same weights"
                         : "this pattern sets no dtype, as it matches no float weight"});
  }
}

bool KeptFloats::has(const std::vector<std::string>& names) {
  bool is_kept = false;
  for (const std::string& name : names) {
    for (const std::size_t position : globs_.matches(name)) used_[position] = is_kept = true;
  }
  return is_kept;
}

void KeptFloats::check_used() const {
  const auto unused = std::find(used_.begin(), used_.end(), false);
  if (unused == used_.end()) return;
  fail(ErrorCode::not_found, "no tensor matches {}. A glob must match the whole name",
       quote(globs_.globs()[unused - used_.begin()]));
}

}  // namespace tensorkeep
