#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "formats/containers/protobuf.hpp"

namespace tensorkeep::tensorflow {

/// The one value of a node's attribute. Empty if it has none, or several that protobuf would merge.
std::optional<Message> only_attribute(const Message& node, std::string_view key);

/// Every model has a saver, which reads and writes the path that the loader feeds it. This tells
/// those paths from ones that the graph chooses, by following the inputs of a graph's nodes.
class SaverPaths {
 public:
  /// `fed` is the node, or the argument of a function, that gets the loader's path. `nodes` must
  /// outlive this.
  SaverPaths(const std::vector<Message>& nodes, std::string fed);

  /// Whether a node's input, such as "name:0", is that path, or a temporary one made from it.
  bool is_path(const std::string& input) { return role_of(input, 0) == Role::path; }
  /// Whether the node saves, restores or merges a checkpoint, and only at such paths.
  bool is_part_of_saver(const Message& node);

 private:
  enum class Role : std::uint8_t { other, path, suffix };

  Role role_of(const std::string& input, unsigned depth);
  Role role_of_node(const Message& node, unsigned depth);

  std::string fed_;
  /// Null for a name that several nodes have.
  std::map<std::string, const Message*> nodes_;
  std::map<std::string, Role> roles_;
};

}  // namespace tensorkeep::tensorflow
