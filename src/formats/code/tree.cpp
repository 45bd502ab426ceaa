#include "formats/code/tree.hpp"

#include <algorithm>

#include "core/base/limits.hpp"
#include "formats/code/words.hpp"

namespace tensorkeep::code {

bool Node::is_set() const {
  static const Words unset("null Null NULL ~ false False FALSE no No NO off Off OFF 0");
  if (kind == Kind::list || kind == Kind::map) return !items.empty();
  return !text.empty() && (kind == Kind::text || !unset.has(text));
}

const Node& Node::operator[](std::string_view wanted) const {
  static const Node absent;
  if (!is_map()) return absent;
  const auto found = std::find_if(items.rbegin(), items.rend(),
                                  [&](const Node& member) { return member.key == wanted; });
  return found != items.rend() ? *found : absent;
}

bool Node::has(std::string_view wanted) const { return (*this)[wanted].key == wanted; }

std::string_view Node::text_of(std::string_view wanted) const {
  const Node& member = (*this)[wanted];
  return member.is_text() ? member.text : std::string_view();
}

std::span<const Node> Tree::keep(std::vector<Node> items) {
  if (items.empty()) return {};
  return lists_.emplace_back(std::move(items));
}

void Tree::count() {
  if (++count_ % 1024 == 0) check_per_tensor(count_, 16, "values in one config");
}

void for_each_node(const Node& root, const std::function<void(const Node&)>& visit) {
  visit(root);
  if (root.is_alias) return;
  for (const Node& item : root.items) for_each_node(item, visit);
}

void for_each_text(const Node& root, const std::function<void(std::string_view)>& visit) {
  if (root.is_text()) visit(root.text);
  for (const Node& item : root.items) {
    for_each_node(item, [&](const Node& node) {
      if (node.is_text()) visit(node.text);
    });
  }
}

}  // namespace tensorkeep::code
