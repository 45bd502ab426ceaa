#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// JSON and YAML as one kind of tree. It has parsers of its own because it must take all that
// Python takes, and keep what other parsers drop: repeated keys and tags.
namespace tensorkeep::code {

struct Node {
  /// A `word` is a number, `true`, `null` and the like.
  enum class Kind : std::uint8_t { word, text, list, map };

  Kind kind = Kind::word;
  /// Whether its items are those of an earlier node, as after YAML's `*name`.
  bool is_alias = false;
  /// Its key in its map.
  std::string_view key;
  std::string_view text;
  std::span<const Node> items;

  bool is_text() const { return kind == Kind::text; }
  bool is_map() const { return kind == Kind::map; }
  bool is_list() const { return kind == Kind::list; }
  /// Whether Python may take it for true.
  bool is_set() const;
  /// The last member with that key, which is the one that Python keeps, or else a `null`.
  const Node& operator[](std::string_view wanted) const;
  bool has(std::string_view wanted) const;
  /// Empty unless that member is text.
  std::string_view text_of(std::string_view wanted) const;
};

/// Owns what its nodes point to, apart from the text that was parsed.
class Tree {
 public:
  /// A file of JSON lines, or of YAML, can have several.
  std::vector<Node> roots;

  std::string_view keep(std::string text) { return texts_.emplace_back(std::move(text)); }
  std::span<const Node> keep(std::vector<Node> items);
  /// Counts one more node against the limit.
  void count();

 private:
  std::deque<std::string> texts_;
  std::deque<std::vector<Node>> lists_;
  std::uint64_t count_ = 0;
};

/// Takes all that Python's `json` takes from UTF-8, and also comments and trailing commas. Numbers
/// in lists are dropped, and so is what is under a key for which `is_skipped` is true. Throws
/// `corrupt` if the text is no JSON.
void parse_json(std::string_view text, Tree& out, bool (*is_skipped)(std::string_view) = nullptr);

/// Reads as PyYAML does, and shows each tag in full to `on_tag`. Throws `corrupt` if it is no YAML.
void parse_yaml(std::string_view text, Tree& out,
                const std::function<void(std::string_view)>& on_tag);

/// Shows every node once, a container before its items.
void for_each_node(const Node& root, const std::function<void(const Node&)>& visit);
/// Shows a text, or the texts in a container and in the containers that it has.
void for_each_text(const Node& root, const std::function<void(std::string_view)>& visit);

}  // namespace tensorkeep::code
