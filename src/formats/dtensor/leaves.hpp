#pragma once

#include <string>
#include <vector>

#include "formats/state/saved_state.hpp"

namespace tensorkeep::dtensor {

/// A tensor of any kind, or the outermost value that holds none.
struct Leaf {
  /// Its keys, joined with dots.
  std::string name;
  /// The same in a form that no other path has.
  std::string path;
  state::Value value;
  bool is_tensor = false;
  bool is_dtensor = false;
};

/// In the order of the file.
std::vector<Leaf> leaves_of(const state::Value& root);

}  // namespace tensorkeep::dtensor
