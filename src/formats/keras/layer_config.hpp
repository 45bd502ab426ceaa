#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/json/document.hpp"
#include "formats/layout/layers.hpp"

namespace tensorkeep::keras {

/// A layer or a model, as config.json describes it. It is only read: nothing in it runs.
class LayerConfig {
 public:
  /// Knows nothing.
  LayerConfig() = default;
  explicit LayerConfig(std::optional<Json> serialized);

  /// For a layer with no config, from what Keras calls its group, or calls it by default, such as
  /// "dense_1". Knows nothing unless that is the name of a class that is known here.
  static LayerConfig named_like(std::string_view group);

  bool is_known() const { return !class_name_.empty(); }
  std::string_view name() const;
  /// Its class in snake case, which is what Keras calls its group.
  std::string group_stem() const;
  /// Those of a Sequential or Functional model, in order.
  std::vector<LayerConfig> layers() const;
  /// The layer that it keeps in an attribute, such as the cell of an LSTM.
  LayerConfig part(std::string_view attribute) const;
  /// The names of the variables that Keras numbers, in that order. Empty unless the class is
  /// Keras's own, and is known here.
  std::vector<std::string_view> variables() const;
  /// The same for a layer that stores `count`. With no settings, that must tell which they are.
  std::vector<std::string_view> variables(std::size_t count) const;
  /// A wrapper, such as TimeDistributed, gives those of the layer inside.
  layout::LayerFacts facts() const;

 private:
  bool is_on(std::string_view setting) const;

  std::string class_name_;
  bool is_built_in_ = false;
  std::optional<Json> settings_;
};

}  // namespace tensorkeep::keras
