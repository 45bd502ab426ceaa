#pragma once

#include <functional>
#include <string>
#include <vector>

#include "formats/containers/gguf.hpp"
#include "models/architectures/layout.hpp"

namespace tensorkeep {

/// Joins a weight or a bias in Transformers with its tensors in GGUF.
struct Link {
  const families::Module* module;
  bool is_bias = false;

  families::Need need() const { return is_bias ? module->bias_need : module->weight_need; }
  /// One, or one for each expert. They lack the model's prefix.
  std::uint64_t count() const { return std::max<std::uint64_t>(1, module->experts); }
  std::string name(std::uint64_t expert = 0) const;
  /// Of each of those.
  Shape shape() const;
  std::vector<std::string> gguf_names() const;
  bool is(const families::Role& role) const;

  /// Turns Transformers' tensors into GGUF's.
  families::Undo apply(families::Tensors& tensors) const;
};

/// How well the input has the tensors of a link.
enum class Fit : std::uint8_t { absent, misshapen, exact };

/// The links of the layout, with the way that fits best wherever it has several.
std::vector<Link> links_of(const families::Layout& layout,
                           const std::function<Fit(const Link&)>& fit_of);

/// A key's value, as `GgufExport` describes.
gguf::Value gguf_value_of(const EditableJson& json);
EditableJson json_of(const gguf::Value& value);

}  // namespace tensorkeep
