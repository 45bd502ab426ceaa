#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "formats/containers/pickle/graph.hpp"

namespace tensorkeep::pickle {

/// For a fault at which Python stops too. The code is `corrupt`.
[[noreturn]] void fail_pickle(std::string_view fault);
/// For what no pickler writes, but Python might read past. The code is `unsupported`.
[[noreturn]] void fail_irregular(std::string_view fault);

/// The unpickler's stack and memo, over the graph that they build. Every limit is kept here.
class Builder {
 public:
  explicit Builder(Imports& imports);

  /// So many in all do not count towards the limit.
  void set_free_steps(std::uint64_t count) { free_steps_ = count; }

  Graph& graph() { return graph_; }
  Value value(Id id) const { return {graph_, id}; }

  Id add(Graph::Node node);
  Id add_string(Kind kind, std::string_view text);
  Id add_content(Kind kind, Graph::Content content = {});
  Id add_global(std::string_view name);
  Id add_global(std::string_view module, std::string_view name);
  /// Gives a node that was just added its form.
  Id with_form(Form form, Id id);
  Id add_call(Id callable, Id arguments, Id keywords = none_id);
  /// The content of the top of the stack, which must be of `kind` or an object.
  Graph::Content& change_top(Kind kind);

  void note_side_effect(std::string_view what);
  /// Takes the top of the stack as the root.
  Graph finish();

  /// Runs `work`, which reads another pickle into the same graph, with a stack and a memo of its
  /// own.
  template <class Work>
  Id with_own_stack(const Work& work) {
    auto outer = std::tuple(std::exchange(stack_, {}), std::exchange(marks_, {}),
                            std::exchange(dense_memo_, {}), std::exchange(sparse_memo_, {}));
    work();
    const Id root = pop();
    std::tie(stack_, marks_, dense_memo_, sparse_memo_) = std::move(outer);
    return root;
  }

  void push(Id id);
  Id top() const;
  Id pop();
  std::vector<Id> pop(std::size_t count);
  void mark();
  std::vector<Id> pop_to_mark();
  /// Drops a value or, if a mark is on top, that.
  void discard();

  void remember(std::uint64_t key);
  void remember_next() { remember(dense_memo_.size() + sparse_memo_.size()); }
  bool has_memo() const { return !dense_memo_.empty() || !sparse_memo_.empty(); }
  Id recall(std::uint64_t key) const;

  /// A step stands for about 24 bytes of memory, so larger things count as several.
  void count_steps(std::uint64_t count = 1);

 private:
  std::size_t floor() const { return marks_.empty() ? 0 : marks_.back(); }
  Import& import_named(std::string_view name);
  void note_call(Value callable, Value arguments);

  Graph graph_;
  Imports& imports_;
  std::set<Import*> maybe_uncalled_;
  std::vector<Id> stack_;
  std::vector<std::size_t> marks_;
  /// Picklers count up from 0. Any other key is in `sparse_memo_`.
  std::vector<Id> dense_memo_;
  std::map<std::uint64_t, Id> sparse_memo_;
  Graph::Content ignored_;
  std::uint64_t steps_ = 0;
  std::uint64_t free_steps_ = 0;
  std::uint64_t max_steps_;
};

}  // namespace tensorkeep::pickle
