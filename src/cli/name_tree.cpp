#include "cli/name_tree.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <optional>
#include <set>
#include <tuple>

#include "core/base/text.hpp"

namespace tensorkeep::cli {
namespace {

// Deeper parts of a name stay joined, which bounds the recursion.
constexpr int deepest_level = 16;

struct Node {
  std::string_view label;
  const Listed* tensor = nullptr;
  std::vector<Node> children;
  /// Equal for two nodes exactly when everything under them has the same names and types.
  std::size_t content = 0;
};

struct Leaf {
  /// What is left of the name; empty once the path has reached the tensor.
  std::optional<std::string_view> rest;
  const Listed* tensor;
};

/// Where to look for the next dot. Parts that all the names share stay joined, so that the tree has
/// nodes only at forks, and its size follows the number of tensors.
std::size_t end_of_shared_parts(const std::vector<Leaf>& leaves) {
  if (leaves.size() < 2) return std::string_view::npos;
  std::string_view shared = leaves.front().rest.value_or("");
  for (const Leaf& leaf : leaves) {
    shared = {shared.begin(), std::ranges::mismatch(shared, leaf.rest.value_or("")).in1};
  }
  const std::size_t dot = shared.rfind('.');
  return dot == std::string_view::npos ? 0 : dot;
}

class TreeBuilder {
 public:
  Node build(std::string_view label, const std::vector<Leaf>& leaves, int level) {
    Node node{label};
    std::map<std::string_view, std::vector<Leaf>, decltype(&natural_less)> branches(natural_less);
    const std::size_t from =
        level < deepest_level ? end_of_shared_parts(leaves) : std::string_view::npos;
    for (const auto& [rest, tensor] : leaves) {
      if (!rest) {
        node.tensor = tensor;
        continue;
      }
      const std::size_t dot = rest->find('.', from);
      Leaf below{std::nullopt, tensor};
      if (dot != std::string_view::npos) below.rest = rest->substr(dot + 1);
      branches[rest->substr(0, dot)].push_back(below);
    }
    Content content;
    if (node.tensor != nullptr) content.first = {node.tensor->type, *node.tensor->shape};
    for (const auto& [name, below] : branches) {
      node.children.push_back(build(name, below, level + 1));
      content.second.emplace_back(name, node.children.back().content);
    }
    node.content = contents_.try_emplace(std::move(content), contents_.size()).first->second;
    return node;
  }

 private:
  using Content = std::pair<std::optional<std::pair<std::string_view, Shape>>,
                            std::vector<std::pair<std::string_view, std::size_t>>>;
  std::map<Content, std::size_t> contents_;
};

std::optional<std::uint64_t> layer_number(std::string_view label) {
  std::uint64_t number = 0;
  std::from_chars(label.begin(), label.end(), number);
  return std::to_string(number) == label ? std::optional(number) : std::nullopt;
}

/// "{0..3,7}", from ascending numbers.
std::string format_numbers(const std::vector<std::uint64_t>& numbers) {
  std::string text;
  for (std::size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
    text += (first == 0 ? "{" : ",") + std::to_string(numbers[first]);
    if (last > first) text += ".." + std::to_string(numbers[last]);
  }
  return text + "}";
}

struct Branch {
  const Node* node;
  std::vector<std::uint64_t> numbers;

  std::string label() const {
    if (numbers.size() > 1) return format_numbers(numbers);
    return node->label.empty() ? R"("")" : abbreviate(node->label);
  }
  std::uint64_t copies() const { return std::max<std::uint64_t>(1, numbers.size()); }
};

std::vector<Branch> fold_children(const Node& node) {
  std::vector<Branch> branches;
  std::map<std::size_t, std::size_t> branch_of_content;
  for (const Node& child : node.children) {
    const auto number = layer_number(child.label);
    const std::size_t index =
        number ? branch_of_content.try_emplace(child.content, branches.size()).first->second
               : branches.size();
    if (index == branches.size()) branches.push_back({&child});
    if (number) branches[index].numbers.push_back(*number);
  }
  return branches;
}

TableRow tensor_row(std::string label, const Listed& tensor) {
  return {std::move(label), tensor.type, format_shape(*tensor.shape), format_bytes(tensor.bytes)};
}

void add_rows(const std::vector<Branch>& branches, const std::string& indent,
              std::vector<TableRow>& rows) {
  for (const Branch& branch : branches) {
    std::string label = indent + branch.label();
    std::uint64_t copies = branch.copies();
    const Node* node = branch.node;
    std::vector<Branch> below = fold_children(*node);
    // A chain with no fork takes one line.
    while (node->tensor == nullptr && below.size() == 1) {
      label += "." + below.front().label();
      copies *= below.front().copies();
      node = below.front().node;
      below = fold_children(*node);
    }
    if (copies > 1) label += fmt::format(" (x{})", copies);
    rows.push_back(node->tensor != nullptr ? tensor_row(label, *node->tensor) : TableRow{label});
    add_rows(below, indent + "  ", rows);
  }
}

/// Takes a run of digits, or else one character, from the front of `text`.
std::string_view take_token(std::string_view& text) {
  const std::size_t digits = std::min(text.size(), text.find_first_not_of("0123456789"));
  const std::string_view token = text.substr(0, std::max<std::size_t>(digits, 1));
  text.remove_prefix(token.size());
  return token;
}

}  // namespace

bool natural_less(std::string_view left, std::string_view right) {
  const auto key = [](std::string_view token) {
    const bool is_number = token[0] >= '0' && token[0] <= '9';
    return std::tuple(is_number ? '0' : token[0], token.size(), token);
  };
  while (!left.empty() && !right.empty()) {
    const std::string_view left_token = take_token(left);
    const std::string_view right_token = take_token(right);
    if (left_token != right_token) return key(left_token) < key(right_token);
  }
  return !right.empty();
}

std::vector<Listed> listing_of(const Checkpoint& checkpoint, bool as_weights) {
  std::vector<Listed> listed;
  std::set<std::string_view> parts;
  for (const QuantizedWeight& weight : checkpoint.quantized) {
    if (!as_weights && weight.packing) continue;
    listed.push_back({weight.name, fmt::format("{}, {:.3g} bits", weight.scheme, weight.bits()),
                      &weight.type.shape, weight.stored_bytes});
    parts.insert(weight.parts.begin(), weight.parts.end());
  }
  for (const auto& [name, tensor] : checkpoint.tensors) {
    if (!parts.contains(name))
      listed.push_back(
          {name, std::string(dtype_name(tensor.dtype())), &tensor.shape(), tensor.bytes()});
  }
  return listed;
}

std::vector<TableRow> folded_tree(const std::vector<Listed>& tensors) {
  std::vector<Leaf> leaves;
  leaves.reserve(tensors.size());
  for (const Listed& tensor : tensors) leaves.push_back({tensor.name, &tensor});
  const Node root = TreeBuilder().build({}, leaves, 0);
  std::vector<TableRow> rows;
  add_rows(fold_children(root), "", rows);
  return rows;
}

std::vector<TableRow> flat_list(std::vector<Listed> tensors) {
  std::ranges::sort(tensors, natural_less, &Listed::name);
  std::vector<TableRow> rows;
  rows.reserve(tensors.size());
  for (const Listed& tensor : tensors) rows.push_back(tensor_row(printable(tensor.name), tensor));
  return rows;
}

}  // namespace tensorkeep::cli
