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
    if (each.values > 1 && lower_case(each.name) == lower_case(type))
      return DTypeRule{.pattern = std::move(pattern), .gguf_type = std::string(each.name)};
  }
  return std::nullopt;
}

DTypeRules::DTypeRules(std::vector<DTypeRule> rules)
    : rules_(std::move(rules)),
      globs_(globs_of(rules_)),
      matched_(rules_.size()),
      used_(rules_.size()),
      passed_over_(rules_.size()) {}

const DTypeRule* DTypeRules::find_rule(const std::vector<std::string>& names, bool takes_blocks) {
  std::size_t first = rules_.size();
  for (const std::string& name : names) {
    for (const std::size_t position : globs_.matches(name)) {
      if (!takes_blocks && !rules_[position / 2].gguf_type.empty()) {
        passed_over_[position / 2] = true;
        continue;
      }
      matched_[position / 2] = true;
      first = std::min(first, position / 2);
    }
  }
  if (first == rules_.size()) return nullptr;
  used_[first] = true;
  return &rules_[first];
}

std::optional<DType> DTypeRules::find(const std::vector<std::string>& names) {
  const DTypeRule* rule = find_rule(names, true);
  return rule != nullptr ? std::optional(rule->dtype) : std::nullopt;
}

void DTypeRules::pass_over(const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    for (const std::size_t position : globs_.matches(name)) passed_over_[position / 2] = true;
  }
}

void DTypeRules::report_unused(Draft& draft) const {
  for (std::size_t index = 0; index < rules_.size(); ++index) {
    if (used_[index]) continue;
    const char* cause = matched_[index]       ? "an earlier one matches the same weights"
                        : passed_over_[index] ? "it matches only tensors that llama.cpp needs in "
                                                "their own type, such as norms and routers"
                                              : "it matches no float weight";
    draft.left_alone.push_back(
        {rules_[index].pattern, fmt::format("this pattern sets no dtype, as {}", cause)});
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
