#include <algorithm>

#include "core/base/fail.hpp"
#include "core/base/text_index.hpp"
#include "models/derive/derive.hpp"
#include "tensorkeep/steps.hpp"

namespace tensorkeep {
namespace {

/// What a rule looks for, without its anchors.
struct Sought {
  std::string_view text;
  bool at_start;
  bool at_end;
};

Sought sought_by(const Renaming& rule) {
  std::string_view from = rule.from;
  const bool at_start = from.starts_with('^');
  from.remove_prefix(at_start ? 1 : 0);
  const bool at_end = from.ends_with('$');
  from.remove_suffix(at_end ? 1 : 0);
  if (from.empty() && !at_start && !at_end) {
    fail(ErrorCode::invalid_argument,
         "a renaming needs text to replace. To add a prefix, replace '^'");
  }
  return {from, at_start, at_end};
}

/// Empty if the rule finds nothing to replace.
std::optional<std::string> renamed(const std::string& name, const Renaming& rule) {
  const auto [from, at_start, at_end] = sought_by(rule);
  if (at_start && at_end) return name == from ? std::optional(rule.to) : std::nullopt;
  if (at_start && name.starts_with(from)) return rule.to + name.substr(from.size());
  if (at_end && name.ends_with(from)) return name.substr(0, name.size() - from.size()) + rule.to;
  if (at_start || at_end) return std::nullopt;
  std::size_t at = name.find(from);
  if (at == std::string::npos) return std::nullopt;
  std::string result = name;
  for (; at != std::string::npos; at = result.find(from, at + rule.to.size()))
    result.replace(at, from.size(), rule.to);
  return result;
}

/// Applies rules in order. They are looked up, as there may be one for each tensor.
class Renamer {
 public:
  explicit Renamer(std::vector<Renaming> rules) : rules_(std::move(rules)) {
    using enum TextIndex::Place;
    for (std::size_t index = 0; index < rules_.size(); ++index) {
      const auto [text, at_start, at_end] = sought_by(rules_[index]);
      index_.add(std::string(text), at_start ? start : at_end ? end : anywhere, index);
    }
  }

  /// Marks in `used`, unless that is null, each rule that finds something.
  std::string apply(std::string name, std::vector<bool>* used = nullptr) const {
    std::vector<std::size_t> found = index_.find(name);
    for (auto next = found.begin(); next != found.end();) {
      const std::size_t index = *next++;
      auto result = renamed(name, rules_[index]);
      if (!result) continue;
      if (used != nullptr) (*used)[index] = true;
      name = std::move(*result);
      found = index_.find(name);
      next = std::ranges::upper_bound(found, index);
    }
    return name;
  }

 private:
  std::vector<Renaming> rules_;
  TextIndex index_;
};

}  // namespace

Model rename(const Model& model, const std::vector<Renaming>& rules) {
  return derive(model, [&](Draft& draft) {
    const auto renamer = std::make_shared<const Renamer>(rules);
    std::vector<bool> used(rules.size());
    for (Weight& weight : draft.weights)
      weight.rename(
          [&](const Part&, const Name& name) { return renamer->apply(name.text, &used); });
    draft.rename = [renamer](const std::string& name) { return renamer->apply(name); };
    for (std::size_t index = 0; index < rules.size(); ++index) {
      if (!used[index])
        draft.left_alone.push_back(
            {rules[index].from, "no name has this text, so it renames nothing"});
    }
  });
}

}  // namespace tensorkeep
