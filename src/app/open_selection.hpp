#pragma once

#include "tensorkeep/convert.hpp"
#include "tensorkeep/location.hpp"

namespace tensorkeep {

/// Opens a model, and applies the options from `input` to `rename`. With `wants_floats`, the
/// options see quantized weights under their float names. Throws if a selected tensor cannot be
/// read.
Model open_selection(const Location& location, const ConvertOptions& options,
                     bool wants_floats = false);

}  // namespace tensorkeep
