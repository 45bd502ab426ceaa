#include "formats/dtensor/leaves.hpp"

#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "core/base/fail.hpp"
#include "core/base/limits.hpp"
#include "formats/dtensor/shard.hpp"
#include "formats/ranks/rank_files.hpp"

namespace tensorkeep::dtensor {
namespace {

using state::Value;

bool is_other_tensor(const Value& value) {
  return ranks::tensor_in(value) || value.name().ends_with(":ShardedTensor") ||
         (value.kind() == state::Kind::instance && value.name().starts_with("torch._") &&
          value.name().find(":_rebuild_") != std::string_view::npos);
}

class LeafFinder {
 public:
  std::vector<Leaf> run(const Value& root) {
    visit({.value = root}, 0);
    return std::move(leaves_);
  }

 private:
  /// Whether it holds a tensor.
  bool visit(Leaf at, std::size_t depth) {
    with_tensor(at.name, [&] {
      check_limit(Limit::nesting, depth);
      check_limit(Limit::header_bytes, name_bytes_ += at.path.size());
    });
    // Objects refer to each other freely, so each is examined and entered once.
    const auto id = at.value.id();
    if (const auto known = id ? seen_.find(*id) : seen_.end(); known != seen_.end()) {
      std::tie(at.is_tensor, at.is_dtensor) = known->second;
      return leaves_.emplace_back(std::move(at)).is_tensor;
    }
    at.is_dtensor = is_dtensor(at.value);
    at.is_tensor = at.is_dtensor || is_other_tensor(at.value);
    if (id) seen_.try_emplace(*id, at.is_tensor, at.is_dtensor);
    if (!at.is_tensor) {
      const std::size_t before = leaves_.size();
      if (visit_children(at, depth)) return true;
      leaves_.resize(before);
    }
    return leaves_.emplace_back(std::move(at)).is_tensor;
  }

  bool visit_children(const Leaf& parent, std::size_t depth) {
    bool has_tensors = false;
    const auto enter = [&](const std::string& key, const Value& child) {
      const Leaf leaf{parent.name.empty() ? key : parent.name + "." + key,
                      fmt::format("{}{}:{}", parent.path, key.size(), key), child};
      has_tensors = visit(leaf, depth + 1) || has_tensors;
    };
    const Value& value = parent.value;
    std::size_t position = 0;
    for (const Value& item : value.items()) enter(std::to_string(position++), item);
    Value attributes = value.state();
    if (const auto id = attributes.id(); id && !seen_states_.insert(*id).second) attributes = {};
    for (const auto& pairs : {value.pairs(), attributes.pairs()}) {
      for (const auto& [key, child] : pairs) {
        const std::int64_t number = key.integer().value_or(static_cast<std::int64_t>(position++));
        enter(key.text() ? std::string(*key.text()) : std::to_string(number), child);
      }
    }
    for (const Value& argument : value.arguments()) enter(std::to_string(position++), argument);
    return has_tensors;
  }

  std::vector<Leaf> leaves_;
  /// By an object's id, whether it is a tensor and whether it is a DTensor.
  std::map<std::int64_t, std::pair<bool, bool>> seen_;
  std::set<std::int64_t> seen_states_;
  std::uint64_t name_bytes_ = 0;
};

}  // namespace

std::vector<Leaf> leaves_of(const Value& root) { return LeafFinder().run(root); }

}  // namespace tensorkeep::dtensor
