#pragma once

#include <optional>
#include <string>

#include "formats/containers/pickle/graph.hpp"

namespace tensorkeep::state::unpickling {

/// What a pickle imports, as "module:qualified.name" with the modules of Python 3 and NumPy 2. A
/// `getattr` of an import counts as one. Empty for any other value.
std::optional<std::string> imported_name(pickle::Value value);

}  // namespace tensorkeep::state::unpickling
