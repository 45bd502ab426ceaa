#pragma once

#include <functional>

#include "models/derive/history.hpp"
#include "models/derive/map_weights.hpp"

namespace tensorkeep {

/// The one way to derive a model from another: `map_weights`, after which the components, the
/// configs and the history follow the weights. Errors name the model's input.
Model derive(const Model& model, const std::function<void(Draft&)>& step);

}  // namespace tensorkeep
