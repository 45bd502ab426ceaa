#include "models/adapters/adapter_merger.hpp"

#include <algorithm>

#include "core/base/fail.hpp"
#include "models/adapters/updated_tensor.hpp"

namespace tensorkeep::adapters {
namespace {

const Replacement* as_replacement(const Update* update) {
  return update != nullptr ? std::get_if<Replacement>(&update->change) : nullptr;
}

/// Tied names share the base's own parameter, and PEFT gives them the same trained tokens.
bool reaches_ties(const Update* update) {
  const Replacement* whole = as_replacement(update);
  return whole != nullptr ? whole->is_shared : std::holds_alternative<TokenRows>(update->change);
}

/// A copy of a whole weight that is trained, a bias or a token, and not the base's embedding.
bool is_trained_whole(const Update* update) {
  const Replacement* whole = as_replacement(update);
  return whole != nullptr ? !whole->is_shared || whole->values.shape().size() < 2
                          : std::holds_alternative<TokenRows>(update->change);
}

}  // namespace

AdapterMerger::AdapterMerger(const Model& base, const std::vector<Update>& updates, double scale,
                             std::string file)
    : base_(base), weights_(base), scale_(scale), file_(std::move(file)) {
  for (const Update& update : updates) own_[update.weight].push_back(&update);
  for (const auto& entry : own_) {
    const auto& [name, own] = entry;
    if (weights_.find(name) == nullptr) {
      const Tensor& values = std::get<Replacement>(own.front()->change).values;
      added_.push_back({name, updated_tensor(values, own, scale_, file_)});
    } else if (!results_.contains(name)) {
      with_tensor(name, [&] { merge_group(weights_.tied_with(entry.first)); });
    }
  }
}

AdapterMerger::Updates AdapterMerger::updates_for(const std::string& name,
                                                  const std::vector<std::string>& group) const {
  Updates all = own_.contains(name) ? own_.at(name) : Updates();
  for (const std::string& other : group) {
    for (const Update* update : own_.contains(other) ? own_.at(other) : Updates()) {
      const auto is_of_its_kind = [&](const Update* own) {
        return own->change.index() == update->change.index();
      };
      if (reaches_ties(update) && std::ranges::none_of(all, is_of_its_kind)) all.push_back(update);
    }
  }
  // A trained copy comes after the base's own parameter, and only the last replacement counts.
  std::ranges::stable_sort(all, {}, [](const Update* update) {
    return std::pair(update->change.index(), !reaches_ties(update));
  });
  while (all.size() > 1 && as_replacement(all[1]) != nullptr) all.erase(all.begin());
  return all;
}

void AdapterMerger::merge_group(const std::vector<std::string>& group) {
  std::vector<Updates> done;
  for (const std::string& name : group) {
    Updates updates = updates_for(name, group);
    spare_earlier_adapters(name, updates);
    report_on(name, updates);
    const Tensor& old = *weights_.find(name);
    const auto is_same = [](const Update* left, const Update* right) {
      return have_same_effect(*left, *right);
    };
    for (std::size_t at = 0; at < done.size() && !results_.contains(name); ++at) {
      // A file may store both of two tied weights, and nothing forces them to be equal.
      if (std::ranges::equal(updates, done[at], is_same) &&
          ((!updates.empty() && as_replacement(updates[0]) != nullptr) ||
           have_same_values(old, *weights_.find(group[at]))))
        results_.emplace(name, results_.at(group[at]));
    }
    if (!results_.contains(name))
      results_.emplace(name, updated_tensor(old, updates, scale_, file_));
    done.push_back(std::move(updates));
  }
}

/// PEFT saves an unchanged copy of an embedding that it adapts, which must not undo what an earlier
/// adapter did to that.
void AdapterMerger::spare_earlier_adapters(const std::string& name, Updates& updates) {
  const Replacement* whole = updates.empty() ? nullptr : as_replacement(updates.front());
  const auto& originals = history_of(base_).before_adapters;
  const auto original = originals.find(name);
  if (whole == nullptr || original == originals.end()) return;
  if (whole->values.shape() == weights_.find(name)->shape() &&
      have_same_values(whole->values, original->second)) {
    updates.erase(updates.begin());
  } else {
    left_alone_.push_back(
        {name, "a later adapter replaces this weight, so what an earlier one did to it is lost"});
  }
}

void AdapterMerger::report_on(const std::string& name, const Updates& updates) {
  if (scale_ != 1 && std::ranges::any_of(updates, is_trained_whole) &&
      !std::exchange(has_reported_scale_, true)) {
    left_alone_.push_back({name,
                           "the adapter's scale applies only to what it adds. The weights, biases "
                           "and tokens that it replaces, such as this one, are taken whole"});
  }
  const std::vector<std::string> group = weights_.tied_with(name);
  if (weights_.has_fixed_ties() && std::ranges::count(group, weights_.embedding()) > 0 &&
      !std::ranges::all_of(updates, reaches_ties)) {
    if (name.ends_with("shared.weight")) {
      fail(
          ErrorCode::unsupported,
          "the adapter changes this embedding alone. The encoder and the decoder were trained with "
          "the old one, and the architecture cannot untie them. Load the adapter with PEFT instead "
          "of merging it");
    }
    left_alone_.push_back(
        {name,
         "the adapter changes this weight alone, and no config unties it from the "
         "model's other token weights, so a loader may give them all one value"});
  }
}

bool AdapterMerger::is_head_untied() const {
  const auto head = results_.find(weights_.head());
  const auto embedding = results_.find(weights_.embedding());
  return weights_.is_tied() && head != results_.end() && embedding != results_.end() &&
         !head->second.is_same_as(embedding->second);
}

/// It goes after all the others.
Weight AdapterMerger::new_weight(const std::string& name, const Tensor& tensor) const {
  return {{Part{{Name{name}}, tensor, base_.checkpoint.tensors.size() - 1, true}}};
}

void AdapterMerger::change(Draft& draft) const {
  std::vector<Weight> untied;
  bool has_head = false;
  for (Weight& weight : draft.weights) {
    Part& part = weight.parts.front();
    has_head |= std::ranges::count(part.names, weights_.head(), &Name::text) > 0;
    const auto result = results_.find(part.name());
    if (result == results_.end()) continue;
    if (!result->second.is_same_as(part.tensor)) weight.encoding.reset();
    part.tensor = result->second;
    std::erase_if(part.names, [&](const Name& name) {
      const Tensor& own = results_.at(name.text);
      if (own.is_same_as(part.tensor)) return false;
      untied.push_back({{Part{{name}, own, part.origin}}});
      return true;
    });
  }
  if (is_head_untied() && !has_head)
    untied.push_back(new_weight(weights_.head(), results_.at(weights_.head())));
  if (is_head_untied() && weights_.is_head_name_guessed() && !own_.contains(weights_.head())) {
    draft.left_alone.push_back(
        {weights_.head(),
         "the architecture is not known, so the untied head gets this usual name. "
         "Check that the model loads with no missing weight"});
  }
  for (Weight& weight : untied) {
    draft.changed.push_back(
        {weight.name(), "this weight is stored by itself, as the adapter unties it"});
    draft.weights.push_back(std::move(weight));
  }
  for (const auto& [name, tensor] : added_) {
    draft.changed.push_back({name, "the base lacks this weight, and the adapter adds it"});
    draft.weights.push_back(new_weight(name, tensor));
  }
  std::ranges::copy(left_alone_, std::back_inserter(draft.left_alone));
}

void AdapterMerger::record_originals(History& history) const {
  for (const auto& [name, result] : results_) {
    const Tensor& old = *weights_.find(name);
    if (!result.is_same_as(old)) history.before_adapters.emplace(name, old);
  }
}

}  // namespace tensorkeep::adapters
