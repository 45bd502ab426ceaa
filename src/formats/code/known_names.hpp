#pragma once

#include "formats/code/words.hpp"

// What libraries have built in, less whatever runs code or reaches outside the model.
namespace tensorkeep::code {

const Words& keras_classes();
/// Activations, losses and metrics.
const Words& keras_functions();
const Words& tensorflow_operations();
const Words& onnx_operators();
/// The modules of `diffusers.pipelines`.
const Words& diffusers_pipelines();

}  // namespace tensorkeep::code
