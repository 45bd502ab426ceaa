#pragma once

#include <optional>
#include <string>

#include "formats/state/saved_state.hpp"

namespace tensorkeep::to_torch {

/// What `str` gives for a path or a UUID, `isoformat` for a date or a time, and NumPy's code for a
/// simple dtype. Empty for any other instance.
std::optional<std::string> text_for(const state::Value& instance);

/// The length of a `timedelta`.
std::optional<double> seconds_of(const state::Value& instance);

}  // namespace tensorkeep::to_torch
