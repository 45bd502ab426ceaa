#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "formats/containers/pickle/graph.hpp"

// What the calls in a pickle stand for.
namespace tensorkeep::state::unpickling {

using Pairs = std::vector<std::pair<pickle::Value, pickle::Value>>;

std::vector<pickle::Value> items_in(pickle::Value value);
/// As in Python, a string or an integer that is set twice keeps its place and takes the later
/// value.
Pairs pairs_in(pickle::Value value);

/// A node of pairs.
struct Mapping {
  /// "dict", "ordered_dict" or "counter".
  std::string_view kind;
  Pairs pairs;
  std::optional<pickle::Value> metadata = {};
};
/// For a dict, and for an `OrderedDict` or a `Counter` that has nothing but what such a node holds.
std::optional<Mapping> as_mapping(pickle::Value value);

/// The fields of an `instance` node.
struct Recipe {
  std::string name;
  bool is_new = false;
  std::vector<pickle::Value> arguments = {};
  Pairs keywords = {};
  std::vector<pickle::Value> items = {};
  Pairs pairs = {};
};
/// For any value of `Kind::object`. Its state is its own.
Recipe recipe_of(pickle::Value object);

}  // namespace tensorkeep::state::unpickling
