#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "formats/containers/protobuf.hpp"

namespace tensorkeep::tensorflow {

/// A SavedModel fills its lookup tables from files in assets/, whose paths the loader supplies.
/// This tells those paths from ones that the graph or its caller chooses.
class AssetPaths {
 public:
  /// Takes the assets, the signatures and the objects.
  void add_meta_graph(const Message& meta);
  void add_node(const Message& node, bool is_in_function);

  /// Whether the loader and the main graph give the function only an asset's path as `argument`.
  /// Whether another function calls it is for the caller to check.
  bool is_always_asset(const std::string& function, const std::vector<std::string>& arguments,
                       const std::string& argument);

 private:
  void add_objects(const Message& objects);
  const Message* only_node(const std::string& name, std::string_view operation) const;
  bool is_placeholder_of_asset(const std::string& input) const;
  bool holds_only_assets(const std::string& variable) const;
  bool is_asset(const std::string& input);

  std::set<std::string> assets_, fed_by_caller_;
  std::multimap<std::string, Message> nodes_;
  /// The main graph's nodes, by the name of each node that they take.
  std::multimap<std::string, const Message*> users_;
  /// How many handles there are to each variable. Empty for a name that cannot be told.
  std::map<std::string, std::size_t> handles_;
  std::map<std::string, bool> is_asset_variable_;
  /// By function: the inputs of each call, and the objects that are bound to its last arguments.
  std::multimap<std::string, std::vector<std::string>> calls_;
  std::multimap<std::string, std::vector<std::uint64_t>> bound_;
  std::vector<bool> is_asset_object_;
};

/// The function that a call node runs. Empty for any other node, and if the function takes others.
std::string plainly_called(const Message& node);

}  // namespace tensorkeep::tensorflow
