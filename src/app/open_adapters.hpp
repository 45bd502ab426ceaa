#pragma once

#include "tensorkeep/model.hpp"

namespace tensorkeep {

/// Opens each of the options' adapters, and merges it into `model`.
Model with_adapters(Model model, const OpenOptions& options);

}  // namespace tensorkeep
