#pragma once

#include <string>
#include <vector>

#include "formats/keras/contents.hpp"
#include "formats/keras/layer_config.hpp"

namespace tensorkeep::keras {

/// One name for each dataset. `model` may know nothing. A dataset keeps its path, with dots, if
/// the file is not Keras's or if another would get the same name.
std::vector<std::string> names_of(const Contents& contents, const LayerConfig& model);

/// A variable of a file that stores them by number.
struct NumberedVariable {
  std::string layer;
  /// Such as "kernel"; empty if it is not known.
  std::string name;
  layout::LayerFacts facts;
};

/// One for each dataset, or none if the file does not number its variables.
std::vector<NumberedVariable> numbered_variables(const Contents& contents,
                                                 const LayerConfig& model);

}  // namespace tensorkeep::keras
