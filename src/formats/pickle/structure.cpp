#include "formats/pickle/structure.hpp"

#include <algorithm>
#include <string>
#include <utility>

#include "core/base/fail.hpp"
#include "core/base/limits.hpp"
#include "formats/pickle/children.hpp"
#include "formats/pickle/tensors.hpp"

namespace tensorkeep::pickle {
namespace {

class ContainerCheck {
 public:
  ContainerCheck(const Graph& graph, std::string_view path)
      : marks_(graph.nodes.size(), Mark::unseen), path_(path) {}

  void visit(Value value, std::size_t depth) {
    if (!is_container(value) || marks_[value.id()] == Mark::done) return;
    if (marks_[value.id()] == Mark::open) {
      throw Error(ErrorCode::unsupported,
                  "it contains itself, and a cycle has no flat names. Save it without the cycle")
          .in_tensor(path_);
    }
    check_depth(depth, path_);
    marks_[value.id()] = Mark::open;
    const std::size_t length = path_.size();
    if (has_containers(value)) {
      for (const Child& child : children_of(value)) {
        if (child.name) path_ += (length > 0 ? "." : "") + *child.name;
        visit(child.value, depth + 1);
        path_.resize(length);
      }
    }
    marks_[value.id()] = Mark::done;
  }

 private:
  enum class Mark : std::uint8_t { unseen, open, done };

  /// Spares naming the items of long lists of numbers, and of tables of strings.
  static bool has_containers(Value value) {
    for (std::size_t index = 0; index < value.size(); ++index) {
      if (is_container(value[index])) return true;
    }
    for (std::size_t index = 0; index < value.pair_count(); ++index) {
      if (is_container(value.value(index))) return true;
    }
    return false;
  }

  std::vector<Mark> marks_;
  std::string path_;
};

}  // namespace

void check_depth(std::size_t depth, std::string_view path) {
  with_tensor(path, [&] { check_limit(Limit::nesting, depth); });
}

std::vector<bool> find_tensor_holders(const Graph& graph) {
  std::vector<bool> holds(graph.nodes.size());
  std::vector<Id> pending;
  std::vector<std::pair<Id, Id>> parents;
  for (Id id = 0; id < graph.nodes.size(); ++id) {
    const Value value(graph, id);
    if (!value.has_content()) continue;
    if (is_tensor(value)) {
      holds[id] = true;
      pending.push_back(id);
      continue;
    }
    const auto link = [&](Value child) {
      if (child.has_content()) parents.emplace_back(child.id(), id);
    };
    for (std::size_t index = 0; index < value.size(); ++index) link(value[index]);
    for (std::size_t index = 0; index < value.pair_count(); ++index) link(value.value(index));
    for (const Value part : {value.arguments(), value.keywords(), value.state()}) link(part);
  }

  std::ranges::sort(parents);
  while (!pending.empty()) {
    const Id child = pending.back();
    pending.pop_back();
    auto edge = std::ranges::lower_bound(parents, std::pair(child, Id{0}));
    for (; edge != parents.end() && edge->first == child; ++edge) {
      if (!holds[edge->second]) pending.push_back(edge->second);
      holds[edge->second] = true;
    }
  }
  return holds;
}

void check_containers(const Graph& graph, std::string_view path) {
  ContainerCheck(graph, path).visit({graph, graph.root}, 0);
}

}  // namespace tensorkeep::pickle
