#include <algorithm>
#include <map>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/base/text_index.hpp"
#include "models/derive/derive.hpp"
#include "models/steps/renaming_rule.hpp"
#include "tensorkeep/steps.hpp"

namespace tensorkeep {
namespace {

/// Applies rules in order. They are looked up, as there may be one for each tensor.
class Renamer {
 public:
  /// A rule that renumbers goes by the names of `weights`, as the rules before it leave them.
  Renamer(const std::vector<Renaming>& rules, const std::vector<Weight>& weights) {
    rules_.reserve(rules.size());
    for (const Renaming& given : rules) {
      RenamingRule rule(given);
      for (const Weight& weight : std::span(weights).first(rule.renumbers() ? weights.size() : 0)) {
        for (const Part& part : weight.parts) {
          for (const Name& name : part.names) rule.count_numbers(apply(name.text));
        }
      }
      rule.finish_counting();
      rule.add_to(index_, rules_.size());
      rules_.push_back(std::move(rule));
    }
  }

  /// Marks in `used`, unless that is null, each rule that finds something.
  std::string apply(std::string name, std::vector<bool>* used = nullptr) const {
    std::vector<std::size_t> found = index_.find(name);
    for (auto next = found.begin(); next != found.end();) {
      const std::size_t index = *next++;
      auto result = with_tensor(name, [&] { return rules_[index].apply(name); });
      if (!result) continue;
      if (used != nullptr) (*used)[index] = true;
      name = std::move(*result);
      found = index_.find(name);
      next = std::ranges::upper_bound(found, index);
    }
    return name;
  }

  /// For a name that only a config has, whose number a rule may be unable to change.
  std::optional<std::string> try_apply(const std::string& name) const {
    try {
      return apply(name);
    } catch (const Error&) {
      return std::nullopt;
    }
  }

 private:
  std::vector<RenamingRule> rules_;
  TextIndex index_;
};

using NewName = std::function<std::optional<std::string>(const std::string&)>;

void rename_or_leave_out(Weight& weight, const NewName& new_name) {
  const auto stays = [&](const Part& part) {
    return std::ranges::any_of(part.names,
                               [&](const Name& name) { return new_name(name.text).has_value(); });
  };
  const auto lost = std::ranges::find_if_not(weight.parts, stays);
  if (lost != weight.parts.begin() && lost != weight.parts.end()) {
    throw make_error(ErrorCode::invalid_argument,
                     "the renaming keeps its codes and leaves out {}, without which they mean "
                     "nothing. Keep both, or dequantize the model",
                     quote(lost->name()))
        .in_tensor(weight.name());
  }
  weight.rename([&](const Part&, const Name& name) { return new_name(name.text); });
}

}  // namespace

Model rename(const Model& model, const std::vector<Renaming>& rules) {
  return derive(model, [&](Draft& draft) {
    const auto renamer = std::make_shared<const Renamer>(rules, draft.weights);
    std::vector<bool> used(rules.size());
    for (Weight& weight : draft.weights)
      weight.rename(
          [&](const Part&, const Name& name) { return renamer->apply(name.text, &used); });
    draft.rename = [renamer](const std::string& name) { return renamer->try_apply(name); };
    for (std::size_t index = 0; index < rules.size(); ++index) {
      const Renaming& rule = rules[index];
      if (!used[index]) {
        draft.left_alone.push_back({rule.from, "no name has this text, so it renames nothing"});
      } else if (RenamingRule(rule).writes_braces()) {
        draft.left_alone.push_back(
            {rule.from,
             fmt::format("the braces of {} are written into the names as they are. To "
                         "change a number, match it with '{{}}' in the old text, and put "
                         "'{{}}', '{{+1}}' or '{{#}}' in the new",
                         quote(rule.to))});
      }
    }
  });
}

Model rename_with(const Model& model, const NewName& new_name) {
  // The function is asked once for each name, as it may count its calls.
  std::map<std::string, std::optional<std::string>> answers;
  const NewName remembered = [&](const std::string& name) {
    const auto [answer, is_new] = answers.try_emplace(name);
    if (is_new) answer->second = new_name(name);
    return answer->second;
  };
  Model result = derive(model, [&](Draft& draft) {
    for (const NamedTensor& entry : model.checkpoint.tensors) remembered(entry.name);
    for (Weight& weight : draft.weights) rename_or_leave_out(weight, remembered);
    const auto is_left = [](const Weight& weight) { return !weight.parts.empty(); };
    if (!draft.weights.empty() && std::ranges::none_of(draft.weights, is_left)) {
      fail(ErrorCode::not_found,
           "the renaming leaves out every tensor. To keep one, return its name");
    }
  });
  change_history(result).deselected +=
      model.checkpoint.tensors.size() -
      std::min(model.checkpoint.tensors.size(), result.checkpoint.tensors.size());
  return result;
}

}  // namespace tensorkeep
