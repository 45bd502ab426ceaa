#include <set>

#include "core/base/fail.hpp"
#include "models/derive/derive.hpp"
#include "tensorkeep/steps.hpp"

namespace tensorkeep {
namespace {

/// Empty if the rule finds nothing to replace.
std::optional<std::string> renamed(const std::string& name, const Renaming& rule) {
  std::string_view from = rule.from;
  const bool at_start = from.starts_with('^');
  from.remove_prefix(at_start ? 1 : 0);
  const bool at_end = from.ends_with('$');
  from.remove_suffix(at_end ? 1 : 0);

  if (at_start && at_end) return name == from ? std::optional(rule.to) : std::nullopt;
  if (at_start && name.starts_with(from)) return rule.to + name.substr(from.size());
  if (at_end && name.ends_with(from)) return name.substr(0, name.size() - from.size()) + rule.to;
  if (at_start || at_end) return std::nullopt;
  if (from.empty())
    fail(ErrorCode::invalid_argument,
         "a renaming needs text to replace. To add a prefix, replace '^'");
  std::size_t at = name.find(from);
  if (at == std::string::npos) return std::nullopt;
  std::string result = name;
  for (; at != std::string::npos; at = result.find(from, at + rule.to.size()))
    result.replace(at, from.size(), rule.to);
  return result;
}

/// Applies rules in order. Those for one whole name are looked up, as there may be one for each
/// tensor.
class Renamer {
 public:
  explicit Renamer(std::vector<Renaming> rules) : rules_(std::move(rules)) {
    for (std::size_t index = 0; index < rules_.size(); ++index) {
      const std::string& from = rules_[index].from;
      if (from.size() > 1 && from.starts_with('^') && from.ends_with('$')) {
        whole_.emplace(from.substr(1, from.size() - 2), index);
      } else {
        partial_.push_back(index);
      }
    }
  }

  /// Marks in `used`, unless that is null, each rule that finds something.
  std::string apply(std::string name, std::vector<bool>* used = nullptr) const {
    auto partial = partial_.begin();
    for (std::size_t next = 0; next < rules_.size(); ++next) {
      const auto whole = whole_.lower_bound({name, next});
      const bool has_whole = whole != whole_.end() && whole->first == name;
      next = std::min(has_whole ? whole->second : rules_.size(),
                      partial != partial_.end() ? *partial : rules_.size());
      if (next == rules_.size()) break;
      if (partial != partial_.end() && *partial == next) ++partial;
      auto result = renamed(name, rules_[next]);
      if (result && used != nullptr) (*used)[next] = true;
      if (result) name = std::move(*result);
    }
    return name;
  }

 private:
  std::vector<Renaming> rules_;
  std::set<std::pair<std::string, std::size_t>> whole_;
  std::vector<std::size_t> partial_;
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
