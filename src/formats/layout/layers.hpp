#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "formats/layout/placer.hpp"

// The layers of Keras, TensorFlow and Flax, which share most of their conventions.
namespace tensorkeep::layout {

/// What a file says of a layer, beside the names of its variables.
struct LayerFacts {
  /// Keras's name of its class, such as "Conv2D"; empty if the file does not say.
  std::string class_name;
  /// The class is a program's own, which may use its variables in any way.
  bool is_custom = false;
  /// As JSON without spaces, or bare for text.
  std::map<std::string, std::string, std::less<>> settings = {};

  std::string_view setting(std::string_view key) const;
};

struct Layer {
  LayerFacts facts;
  /// The stored name of each variable, by its own name, such as "kernel".
  std::map<std::string, std::string, std::less<>> variables;
};

/// By the names of their modules in PyTorch.
using Layers = std::map<std::string, Layer>;

enum class Framework : std::uint8_t {
  /// Keras 1 and 2, and TensorFlow's own layers.
  keras2,
  /// Here a depthwise convolution's kernel has the name that any other has.
  keras3,
  flax,
};

/// False if the layer has another variable of that name.
bool add_variable(Layers& layers, const std::string& module, const std::string& name,
                  const std::string& stored);

void place_layers(Layers layers, Framework framework, Placer& out);

// Each of these takes from `layers` those that it has dealt with.
void place_attention(Layers& layers, Placer& out);
void place_keras_recurrent(Layers& layers, Placer& out);
void place_flax_recurrent(Layers& layers, Placer& out);

/// A layer's variable, if it is there and has floats.
std::optional<Placed> variable_of(const Layer& layer, std::string_view name, const Placer& out);
void leave_layer(const Layer& layer, const std::string& reason, Placer& out);

/// [..., in, out] as [out, in, ...].
Tensor channels_first(const Tensor& kernel);
/// [..., in, multiplier] as [in * multiplier, 1, ...].
Tensor depthwise_first(const Tensor& kernel);
/// The matrix of `nn.Linear`, for a kernel whose first `inputs` dimensions are summed over.
Tensor as_linear(const Tensor& kernel, std::size_t inputs);

}  // namespace tensorkeep::layout
