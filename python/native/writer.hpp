#pragma once

#include "bindings.hpp"
#include "tensorkeep/checkpoint.hpp"

namespace tensorkeep::python {

/// Saves to a path or a file object. Needs the GIL, and releases it meanwhile.
void save_to(const Checkpoint& checkpoint, nb::handle target, bool durable);

}  // namespace tensorkeep::python
