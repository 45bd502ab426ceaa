#include "formats/tensorflow/assets.hpp"

#include <algorithm>

#include "formats/tensorflow/saver.hpp"

// The numbers are those of meta_graph.proto and saved_object_graph.proto.
namespace tensorkeep::tensorflow {
namespace {

std::string node_of_input(const std::string& input) { return input.substr(0, input.find(':')); }

std::string variable_of_handle(const Message& node) {
  const auto name = only_attribute(node, "shared_name");
  return name && name->fields().size() == 1 ? name->text(2) : "";
}

template <class Map, class Test>
bool holds_for_all(const Map& map, const std::string& key, const Test& test) {
  const auto [first, end] = map.equal_range(key);
  return std::all_of(first, end, [&](const auto& entry) { return test(entry.second); });
}

}  // namespace

std::string plainly_called(const Message& node) {
  const std::string operation = node.text(2);
  if (operation != "StatefulPartitionedCall" && operation != "PartitionedCall") return {};
  const auto value = only_attribute(node, "f");
  if (!value || value->fields().size() != 1) return {};
  const Message function = value->message(10);
  return function.has(2) ? "" : function.text(1);
}

void AssetPaths::add_meta_graph(const Message& meta) {
  const auto note = [](std::set<std::string>& names) {
    return [&names](const Message& tensor) { names.insert(node_of_input(tensor.text(1))); };
  };
  meta.for_each(6, [&](const Message& asset) { asset.for_each(1, note(assets_)); });
  meta.for_each(5, [&](const Message& entry) {
    entry.for_each(2, [&](const Message& signature) {
      signature.for_each(1, [&](const Message& input) { input.for_each(2, note(fed_by_caller_)); });
    });
  });
  if (!assets_.empty()) meta.for_each(7, [&](const Message& objects) { add_objects(objects); });
}

void AssetPaths::add_objects(const Message& objects) {
  objects.for_each(1, [&](const Message& object) {
    const auto is_other_kind = [](const Message::Field& field) {
      return field.number == 4 || (field.number >= 6 && field.number <= 10) || field.number == 12;
    };
    is_asset_object_.push_back(object.has(5) &&
                               std::ranges::none_of(object.fields(), is_other_kind));
  });
  objects.for_each(2, [&](const Message& entry) {
    std::vector<std::uint64_t>& bound = bound_.insert({entry.text(1), {}})->second;
    entry.for_each(2, [&](const Message& function) {
      std::ranges::copy(function.integers(2), std::back_inserter(bound));
    });
  });
}

void AssetPaths::add_node(const Message& node, bool is_in_function) {
  if (assets_.empty()) return;
  const std::string operation = node.text(2);
  if (operation == "VarHandleOp") ++handles_[variable_of_handle(node)];
  if (is_in_function) return;
  const Message& kept = nodes_.emplace(node.text(1), node)->second;
  const std::vector<std::string> inputs = node.texts(3);
  for (const std::string& input : inputs) users_.emplace(node_of_input(input), &kept);
  if (std::string function = plainly_called(node); !function.empty())
    calls_.emplace(std::move(function), inputs);
}

const Message* AssetPaths::only_node(const std::string& name, std::string_view operation) const {
  const auto [first, end] = nodes_.equal_range(name);
  if (first == end || std::next(first) != end || fed_by_caller_.contains(name)) return nullptr;
  return first->second.text(2) == operation ? &first->second : nullptr;
}

bool AssetPaths::is_placeholder_of_asset(const std::string& input) const {
  const std::string name = node_of_input(input);
  return assets_.contains(name) && only_node(name, "Placeholder") != nullptr;
}

bool AssetPaths::holds_only_assets(const std::string& variable) const {
  const Message* handle = only_node(variable, "VarHandleOp");
  if (handle == nullptr || handles_.at(variable_of_handle(*handle)) != 1 || handles_.contains(""))
    return false;
  return holds_for_all(users_, variable, [&](const Message* user) {
    const std::string operation = user->text(2);
    if (operation == "ReadVariableOp" || operation == "VarIsInitializedOp") return true;
    const std::vector<std::string> inputs = user->texts(3);
    return operation == "AssignVariableOp" && inputs.size() == 2 &&
           is_placeholder_of_asset(inputs[1]);
  });
}

bool AssetPaths::is_asset(const std::string& input) {
  const Message* read = only_node(node_of_input(input), "ReadVariableOp");
  const std::vector<std::string> inputs =
      read != nullptr ? read->texts(3) : std::vector<std::string>();
  if (inputs.empty()) return is_placeholder_of_asset(input);
  const auto [known, is_new] = is_asset_variable_.emplace(node_of_input(inputs[0]), false);
  if (is_new) known->second = holds_only_assets(known->first);
  return known->second;
}

bool AssetPaths::is_always_asset(const std::string& function,
                                 const std::vector<std::string>& arguments,
                                 const std::string& argument) {
  if (std::ranges::count(arguments, argument) != 1 || !bound_.contains(function)) return false;
  const auto at =
      static_cast<std::size_t>(std::ranges::find(arguments, argument) - arguments.begin());
  const std::size_t from_end = arguments.size() - at;
  const auto binds_asset = [&](const std::vector<std::uint64_t>& bound) {
    if (bound.size() < from_end || bound.size() > arguments.size()) return false;
    const std::uint64_t object = bound[bound.size() - from_end];
    return object < is_asset_object_.size() && is_asset_object_[object];
  };
  return holds_for_all(bound_, function, binds_asset) &&
         holds_for_all(calls_, function, [&](const std::vector<std::string>& inputs) {
           return at < inputs.size() && is_asset(inputs[at]);
         });
}

}  // namespace tensorkeep::tensorflow
