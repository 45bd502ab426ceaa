#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "formats/collector.hpp"
#include "formats/containers/protobuf.hpp"

namespace tensorkeep::tensorflow {

/// For a checkpoint of objects: each variable's name in the graph, by the name that it is stored
/// under. A name that is not unique is empty.
using OwnNames = std::map<std::string, std::string>;

/// What a model's files say beside its values.
struct Evidence {
  OwnNames own_names;
  /// Each GraphDef, after what the names of its constants start with.
  std::vector<std::pair<std::string, Message>> graphs = {};
  /// A MetaGraphDef that may lie beside a checkpoint.
  std::string meta_name = {};
  bool is_saved_model = false;
};

void set_roles(Evidence evidence, Collector& out);

/// How a graph's operations read a variable or a constant.
enum class Use : std::uint8_t {
  /// x times it.
  matrix,
  /// x times its transpose, or a lookup of its rows: as PyTorch has it.
  rows,
  filter,
  transposed_filter,
  depthwise_filter,
  addend,
};

/// By the names of variables and constants. It follows them into the functions that are called.
std::map<std::string, std::set<Use>> uses_in(const Message& graph);

}  // namespace tensorkeep::tensorflow
