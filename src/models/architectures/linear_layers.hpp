#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "models/config/model_config.hpp"
#include "tensorkeep/shape.hpp"

// A file does not say what kind of layer a matrix is, so the architecture and the name must.
namespace tensorkeep {

/// A weight to quantize: that of a linear layer in a block of the text model. Embeddings, heads,
/// routers, convolutions and vision towers are none.
struct LinearLayer {
  /// Its last two dimensions are inputs and outputs, as in GPT-2's `Conv1D` and gpt-oss's experts.
  bool has_inputs_first = false;
  /// It belongs to one routed expert or, if it has three dimensions, to all those of its layer.
  bool is_expert = false;
  /// The same text for the weights that a server joins, such as Q, K and V; otherwise empty.
  std::string fused_group;
};

/// Gives nothing for a tensor that stays in floats.
using LinearLayers =
    std::function<std::optional<LinearLayer>(std::string_view name, const Shape& shape)>;

/// Throws `unsupported` for an architecture that is not in the table.
LinearLayers linear_layers_of(const ModelConfig& config);

/// Whether the float model stores it transposed, as GPT-2's `Conv1D` does.
bool has_inputs_first(std::string_view model_type, std::string_view name);

}  // namespace tensorkeep
