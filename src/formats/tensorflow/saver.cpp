#include "formats/tensorflow/saver.hpp"

#include <algorithm>
#include <utility>

#include "formats/code/words.hpp"

namespace tensorkeep::tensorflow {
namespace {

std::optional<Message> only_message(const Message& owner, std::uint32_t number) {
  if (std::ranges::count(owner.fields(), number, &Message::Field::number) != 1) return std::nullopt;
  return owner.message(number);
}

/// The value of a Const that is one string.
std::optional<std::string> constant_text(const Message& node) {
  const auto value = only_attribute(node, "value");
  const auto tensor = value && value->fields().size() == 1 ? only_message(*value, 8) : std::nullopt;
  if (!tensor || tensor->has(4)) return std::nullopt;
  const std::vector<std::string> texts = tensor->texts(8);
  return texts.size() == 1 ? std::optional(texts[0]) : std::nullopt;
}

/// Such as "_temp/part" or "_temp_0123abcd/part".
bool is_temporary_suffix(std::string_view text) {
  if (text == ".part") return true;
  if (!text.starts_with("_temp") || !(text.ends_with("/part") || text.ends_with("\\part")))
    return false;
  return std::ranges::all_of(text.substr(0, text.size() - 5), code::is_name_letter);
}

std::vector<std::string> data_inputs(const Message& node) {
  std::vector<std::string> inputs = node.texts(3);
  std::erase_if(inputs, [](const std::string& input) { return input.starts_with('^'); });
  return inputs;
}

bool has_empty_separator(const Message& node) {
  bool is_empty = true;
  node.for_each(5, [&](const Message& entry) {
    if (entry.text(1) != "separator") return;
    entry.for_each(2, [&](const Message& value) {
      is_empty &= value.fields().size() == 1 && value.has(2) && value.text(2).empty();
    });
  });
  return is_empty;
}

}  // namespace

std::optional<Message> only_attribute(const Message& node, std::string_view key) {
  std::optional<Message> found;
  std::size_t count = 0;
  node.for_each(5, [&](const Message& entry) {
    if (entry.text(1) == key && count++ == 0) found = only_message(entry, 2);
  });
  return count == 1 ? found : std::nullopt;
}

SaverPaths::SaverPaths(const std::vector<Message>& nodes, std::string fed) : fed_(std::move(fed)) {
  for (const Message& node : nodes) {
    const auto [entry, is_new] = nodes_.emplace(node.text(1), &node);
    if (!is_new) entry->second = nullptr;
  }
}

SaverPaths::Role SaverPaths::role_of(const std::string& input, unsigned depth) {
  constexpr unsigned longest_chain = 16;
  const std::string name = input.substr(0, input.find(':'));
  const auto node = nodes_.find(name);
  if (node == nodes_.end()) return name == fed_ && !name.empty() ? Role::path : Role::other;
  if (node->second == nullptr || depth > longest_chain) return Role::other;
  const auto [known, is_new] = roles_.emplace(name, Role::other);
  if (is_new) known->second = role_of_node(*node->second, depth + 1);
  return known->second;
}

SaverPaths::Role SaverPaths::role_of_node(const Message& node, unsigned depth) {
  const std::string operation = node.text(2);
  if (operation == "Placeholder") return node.text(1) == fed_ ? Role::path : Role::other;
  if (operation == "Const") {
    // TensorFlow 1 feeds the path in the place of a constant that says "model".
    const std::string text = constant_text(node).value_or("");
    return text == "model" ? Role::path : is_temporary_suffix(text) ? Role::suffix : Role::other;
  }
  const std::vector<std::string> inputs = data_inputs(node);
  if (inputs.empty()) return Role::other;
  const auto are_all = [&](std::size_t first, Role role) {
    return std::all_of(inputs.begin() + static_cast<std::ptrdiff_t>(first), inputs.end(),
                       [&](const std::string& input) { return role_of(input, depth) == role; });
  };
  if (operation == "Identity" || operation == "PlaceholderWithDefault" ||
      operation == "ShardedFilename" || operation == "ShardedFilespec")
    return role_of(inputs[0], depth);
  if (operation == "Select" || operation == "SelectV2")
    return are_all(1, Role::suffix) ? Role::suffix : Role::other;
  const bool is_joined = operation == "StringJoin" && has_empty_separator(node) &&
                         role_of(inputs[0], depth) == Role::path && are_all(1, Role::suffix);
  return is_joined || (operation == "Pack" && are_all(0, Role::path)) ? Role::path : Role::other;
}

bool SaverPaths::is_part_of_saver(const Message& node) {
  static const code::Words operations("Save SaveSlices SaveV2 Restore RestoreSlice RestoreV2");
  const std::string operation = node.text(2);
  const std::vector<std::string> inputs = data_inputs(node);
  if (operation == "MergeV2Checkpoints")
    return inputs.size() == 2 && is_path(inputs[0]) && is_path(inputs[1]);
  return operations.has(operation) && !inputs.empty() && is_path(inputs[0]);
}

}  // namespace tensorkeep::tensorflow
