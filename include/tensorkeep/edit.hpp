#pragma once

#include <string>
#include <string_view>

#include "tensorkeep/model.hpp"

// Steps that put a program's own tensors and settings into a model. docs/editing.md has the rules.
namespace tensorkeep {

/// Replaces the tensors that have these names, and adds the others. The config's number of layers,
/// its vocabulary's size and its ties follow. Throws for a part of a quantized weight.
Model with_tensors(const Model& model, const TensorMap& tensors);

/// Sets the keys of `settings`, a JSON object, in one of the model's JSON files. A key such as
/// "text_config.vocab_size" is one within an object. Throws if the model has no such file.
Model with_config(const Model& model, std::string_view settings,
                  const std::string& file = "config.json");

}  // namespace tensorkeep
