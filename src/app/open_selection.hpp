#pragma once

#include "tensorkeep/convert.hpp"
#include "tensorkeep/location.hpp"

namespace tensorkeep {

/// What the model is opened for. Unless it is wanted as it is stored, the options see quantized
/// weights under their float names.
enum class Wants : std::uint8_t { as_stored, floats, gguf };

/// Opens a model, and applies the options from `input` to `rename`. Throws if a selected tensor
/// cannot be read.
Model open_selection(const Location& location, const ConvertOptions& options,
                     Wants wants = Wants::as_stored);

/// The same in two steps, for a caller whose options depend on what the model is.
Model open_to_select(const Location& location, const OpenOptions& options, Wants wants);
Model selection_of(Model model, const ConvertOptions& options, Wants wants);

}  // namespace tensorkeep
