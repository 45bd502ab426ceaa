#pragma once

#include <string>
#include <vector>

#include "tensorkeep/model.hpp"

namespace tensorkeep {

/// What each model of a merge has under one name, be it stored under that name or tied to another.
struct MergeMatch {
  std::string name;
  /// One for each model, all of one shape.
  std::vector<Tensor> tensors;
  /// Where the first model stores its tensor.
  std::size_t position = 0;
  /// The name that it is tied to in the first model; empty if there is none.
  std::string tied_to = {};
  /// Another model has different values under the two names, so the tie cannot stay.
  bool is_untied = false;
  /// The first model does not have the name at all.
  bool is_new = false;
};

/// One for each name that any model has. Throws if the models differ in names or shapes.
std::vector<MergeMatch> match_models(const std::vector<Model>& models);

/// Whether it names an output layer, which Transformers may tie to the embedding.
bool is_output_layer(std::string_view name);
/// Whether the model's config says that its output layer is not its embedding.
bool has_own_output_layer(const Model& model);

/// What messages call one of the models.
std::string input_label(const std::vector<Model>& models, std::size_t index);

}  // namespace tensorkeep
