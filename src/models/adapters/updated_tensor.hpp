#pragma once

#include <span>
#include <string>

#include "models/adapters/update.hpp"

namespace tensorkeep::adapters {

/// What the updates of one adapter, in their order, make of a weight. It keeps its dtype, and a
/// later cast rounds only once. `file` is the adapter's, for errors.
Tensor updated_tensor(const Tensor& weight, std::span<const Update* const> updates, double scale,
                      const std::string& file);

/// Whether two updates do the same to equal weights. It reads their values.
bool have_same_effect(const Update& left, const Update& right);

/// Whether two tensors hold the same numbers, in whichever floats. It reads them.
bool have_same_values(const Tensor& left, const Tensor& right);

}  // namespace tensorkeep::adapters
