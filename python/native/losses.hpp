#pragma once

#include <memory>

#include "transforms/views/cast_losses.hpp"

namespace tensorkeep::python {

/// What one cast or sum of a `LazyTensor` counts as it is read.
struct Losses {
  std::shared_ptr<CastLosses> counts = std::make_shared<CastLosses>();
};

}  // namespace tensorkeep::python
