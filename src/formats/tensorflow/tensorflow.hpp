#pragma once

#include <map>
#include <string>
#include <vector>

#include "formats/collector.hpp"
#include "formats/containers/protobuf.hpp"
#include "formats/tensorflow/roles.hpp"

namespace tensorkeep::tensorflow {

/// A checkpoint since TensorFlow 0.12. Its data is in the files "`prefix`.data-*".
OwnNames import_bundle(const SourcePtr& index, const std::string& prefix, Collector& out);
/// A checkpoint before that, from all of its shards.
void import_slices(const std::vector<SourcePtr>& shards, Collector& out);

/// The constants of a GraphDef and its functions, with `scope` before their names. Unless
/// `has_variables`, the graph's variables are listed as weights that cannot be read.
void import_graph(const Message& graph, const std::string& scope, bool has_variables,
                  Collector& out);

/// Names for the keys of a checkpoint of objects.
class ObjectNames {
 public:
  ObjectNames() = default;
  /// From a TrackableObjectGraph.
  explicit ObjectNames(const Message& graph);

  /// Any other key is its own name.
  std::string name_of(const std::string& key) const;
  /// The name of its variable in the graph; empty if another has that name too.
  std::string own_name_of(const std::string& key) const;

 private:
  /// By key, the names of variables that no other variable has.
  std::map<std::string, std::string> own_names_;
};

}  // namespace tensorkeep::tensorflow
