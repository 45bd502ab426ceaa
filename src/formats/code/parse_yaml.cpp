#include <map>

#include "core/base/limits.hpp"
#include "formats/code/tree.hpp"
#include "formats/code/words.hpp"
#include "formats/code/yaml_tokens.hpp"

namespace tensorkeep::code {
namespace {

/// Whether a scalar without quotes is something other than a string.
bool is_yaml_word(std::string_view text) {
  static const Words words(
      "null Null NULL ~ true True TRUE false False FALSE yes Yes YES no No NO on On ON off Off "
      "OFF");
  return words.has(text) || (text.find_first_not_of("+-.0123456789e") == std::string_view::npos &&
                             text.find_first_of("0123456789") <= 1 && text[0] != 'e');
}

class YamlParser {
 public:
  using Kind = YamlToken::Kind;

  YamlParser(std::string_view text, Tree& out, const std::function<void(std::string_view)>& on_tag)
      : tokens_(yaml_tokens(text)), out_(out), on_tag_(on_tag) {}

  void read_all() {
    while (here() != Kind::end) {
      if (take(Kind::document)) continue;
      out_.roots.push_back(read_node(1));
      if (here() != Kind::end) expect(Kind::document);
    }
  }

 private:
  struct Anchored {
    Node node;
    /// How much a search of it costs, which each alias counts against the limit again.
    std::size_t weight;
  };

  Kind here() const { return tokens_[at_].kind; }
  bool take(Kind kind) {
    if (here() != kind) return false;
    ++at_;
    return true;
  }
  void expect(Kind kind) {
    if (!take(kind)) reject_yaml(tokens_[at_].line);
  }
  std::string take_text() {
    weight_ += tokens_[at_].text.size() / 16;
    return std::move(tokens_[at_++].text);
  }

  /// A member of a map. A key that is no scalar is kept as a member of its own.
  void read_pair(std::vector<Node>& members, unsigned depth, bool is_block) {
    take(Kind::key);
    const Node key = read_node(depth, is_block);
    if (!key.items.empty()) members.push_back(key);
    members.push_back(take(Kind::value) ? read_node(depth, is_block) : Node());
    members.back().key = key.text;
  }

  Node read_flow(bool is_map, unsigned depth) {
    std::vector<Node> items;
    while (!take(Kind::flow_end)) {
      if (is_map) {
        read_pair(items, depth, false);
      } else if (here() == Kind::key) {
        std::vector<Node> pair;
        read_pair(pair, depth, false);
        items.push_back({.kind = Node::Kind::map, .items = out_.keep(std::move(pair))});
      } else {
        items.push_back(read_node(depth));
      }
      if (here() != Kind::flow_end) expect(Kind::flow_entry);
    }
    return {.kind = is_map ? Node::Kind::map : Node::Kind::list,
            .items = out_.keep(std::move(items))};
  }

  Node read_content(unsigned depth, bool is_in_block_map) {
    if (here() == Kind::plain || here() == Kind::quoted) {
      const bool is_word = here() == Kind::plain && is_yaml_word(tokens_[at_].text);
      return {.kind = is_word ? Node::Kind::word : Node::Kind::text,
              .text = out_.keep(take_text())};
    }
    if (take(Kind::flow_list)) return read_flow(false, depth + 1);
    if (take(Kind::flow_map)) return read_flow(true, depth + 1);
    std::vector<Node> items;
    if (take(Kind::block_map)) {
      while (here() == Kind::key) read_pair(items, depth + 1, true);
      expect(Kind::block_end);
      return {.kind = Node::Kind::map, .items = out_.keep(std::move(items))};
    }
    // A list in a map needs no indentation.
    const bool is_indented = take(Kind::block_list);
    if (!is_indented && !(is_in_block_map && here() == Kind::block_entry)) return {};
    while (take(Kind::block_entry)) items.push_back(read_node(depth + 1));
    if (is_indented) expect(Kind::block_end);
    return {.kind = Node::Kind::list, .items = out_.keep(std::move(items))};
  }

  Node read_alias() {
    const auto found = anchors_.find(take_text());
    // An alias of what is still being read makes a cycle, whose nodes are all seen anyway.
    if (found == anchors_.end()) return {};
    for (std::size_t step = 0; step < found->second.weight; ++step) out_.count();
    Node node = found->second.node;
    node.is_alias = true;
    return node;
  }

  Node read_node(unsigned depth, bool is_in_block_map = false) {
    check_limit(Limit::nesting, depth);
    out_.count();
    const std::size_t weight = weight_++;
    if (here() == Kind::alias) return read_alias();
    std::string anchor;
    bool has_tag = false;
    while (here() == Kind::anchor || here() == Kind::tag) {
      has_tag |= here() == Kind::tag;
      if (here() == Kind::tag) {
        on_tag_(take_text());
      } else {
        anchor = take_text();
      }
    }
    Node node = read_content(depth, is_in_block_map);
    // PyYAML reads `!!str {=: text}` as that text. No writer does that, so it is refused.
    if (has_tag && node.has("=")) reject_yaml(tokens_[at_].line);
    if (!anchor.empty()) anchors_[anchor] = {node, weight_ - weight};
    return node;
  }

  std::vector<YamlToken> tokens_;
  Tree& out_;
  const std::function<void(std::string_view)>& on_tag_;
  std::size_t at_ = 0, weight_ = 0;
  std::map<std::string, Anchored> anchors_;
};

}  // namespace

void parse_yaml(std::string_view text, Tree& out,
                const std::function<void(std::string_view)>& on_tag) {
  YamlParser(text, out, on_tag).read_all();
}

}  // namespace tensorkeep::code
