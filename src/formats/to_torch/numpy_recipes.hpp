#pragma once

#include <optional>
#include <string>

#include "formats/state/saved_state.hpp"

namespace tensorkeep::to_torch {

/// A NumPy array or scalar that a saved state holds as an instance, for its class or its dtype.
struct NumpyRecipe {
  enum class Elements : std::uint8_t { unknown, numbers, texts, byte_strings, objects };

  Elements elements = Elements::unknown;
  /// For a message, such as "a masked NumPy array".
  std::string description;
  bool is_scalar = false;
  /// For numbers: torch's name.
  std::string_view dtype;
  std::uint64_t element_bytes = 0;
  /// Its shape, and strides in elements.
  state::View view;
  /// Bytes that fit the shape, or a row-major list of as many objects.
  state::Value data;
};

/// Empty for any other instance. A damaged one has unknown elements.
std::optional<NumpyRecipe> numpy_recipe(const state::Value& instance);

/// For one element of an array of texts: its UTF-8. Empty if it is not Unicode.
std::optional<std::string> text_of_element(std::string_view bytes);

}  // namespace tensorkeep::to_torch
