#include "formats/dtensor/leaves.hpp"

#include <set>

#include "core/base/fail.hpp"
#include "core/base/limits.hpp"
#include "formats/dtensor/shard.hpp"
#include "formats/ranks/rank_files.hpp"

namespace tensorkeep::dtensor {
namespace {

using state::Value;

bool is_any_tensor(const Value& value) {
  return ranks::tensor_in(value) || is_dtensor(value) || value.name().ends_with(":ShardedTensor") ||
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
    at.is_tensor = is_any_tensor(at.value);
    // Objects refer to each other freely, so each is entered once.
    const auto id = at.value.id();
    if (!at.is_tensor && (!id || entered_.insert(*id).second)) {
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
    for (const auto& pairs : {value.pairs(), value.state().pairs()}) {
      for (const auto& [key, child] : pairs) {
        const std::int64_t number = key.integer().value_or(static_cast<std::int64_t>(position++));
        enter(key.text() ? std::string(*key.text()) : std::to_string(number), child);
      }
    }
    for (const Value& argument : value.arguments()) enter(std::to_string(position++), argument);
    return has_tensors;
  }

  std::vector<Leaf> leaves_;
  std::set<std::int64_t> entered_;
  std::uint64_t name_bytes_ = 0;
};

}  // namespace

std::vector<Leaf> leaves_of(const Value& root) { return LeafFinder().run(root); }

}  // namespace tensorkeep::dtensor
