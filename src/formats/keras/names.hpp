#pragma once

#include <string>
#include <vector>

#include "formats/keras/contents.hpp"
#include "formats/keras/layer_config.hpp"

namespace tensorkeep::keras {

/// One name for each dataset. `model` may know nothing. A dataset keeps its path, with dots, if
/// the file is not Keras's or if another would get the same name.
std::vector<std::string> names_of(const Contents& contents, const LayerConfig& model);

}  // namespace tensorkeep::keras
