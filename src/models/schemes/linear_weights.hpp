#pragma once

#include <string_view>

#include "tensorkeep/checkpoint.hpp"

// A file does not say what kind of layer a matrix is, so the architecture and the name must.
namespace tensorkeep {

/// Throws unless the linear layers of this `model_type` are known.
void check_linear_layers_known(std::string_view model_type);

/// Whether it is the weight of a linear layer inside a block of the model.
bool is_linear_weight(const NamedTensor& entry);

/// Whether the float model stores it transposed, as GPT-2's `Conv1D` does.
bool has_inputs_first(std::string_view model_type, std::string_view name);

}  // namespace tensorkeep
