#pragma once

#include <functional>
#include <string>

#include "formats/collector.hpp"

namespace tensorkeep {

/// Whether the file starts as a tree of arrays in MessagePack does.
bool is_flax_tree(const SourcePtr& source);

/// Is told of a leaf that stands for the array `name`, which Orbax stored outside the file.
using PlaceholderVisitor = std::function<void(const std::string& path, const std::string& name)>;

/// Adds the arrays of a file that Flax or Orbax wrote, with names below `root`.
void import_flax_tree(const SourcePtr& source, const std::string& root, Collector& out,
                      const PlaceholderVisitor& visit_placeholder);

}  // namespace tensorkeep
