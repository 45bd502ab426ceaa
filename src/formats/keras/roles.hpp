#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "core/json/document.hpp"
#include "formats/keras/contents.hpp"
#include "formats/layout/layers.hpp"

namespace tensorkeep::keras {

/// The layers of a config, at any depth, by their names.
class KnownLayers {
 public:
  /// Text that is not JSON adds nothing.
  void add(std::string_view json);
  /// For the layer at that path, or for the recurrent layer that it is a cell of.
  layout::LayerFacts facts_of(const std::vector<std::string>& path) const;
  /// Warns of what the graph does between its layers, which no layout of weights can follow.
  void advise(layout::Placer& out) const;

 private:
  void visit(Json value);

  std::map<std::string, layout::LayerFacts> layers_;
  std::set<std::string> flattening_;
  bool has_convolution_ = false;
};

/// Optimizers, metrics and the state of random numbers.
bool is_training_state(const std::vector<std::string>& path);

/// Joins a path with dots, and undoes the marks of Transformers' names, as in "layer_._0".
std::string module_at(const std::vector<std::string>& path);

/// Transformers calls a variable "weight" only where it has PyTorch's orientation.
void place_transformers_weights(layout::Layers& layers, layout::Placer& out);

/// `config` is the text of config.json, and may be empty.
layout::Roles roles_of(std::shared_ptr<const Contents> contents, std::string config);

}  // namespace tensorkeep::keras
