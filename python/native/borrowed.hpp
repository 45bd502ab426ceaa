#pragma once

#include "bindings.hpp"
#include "tensorkeep/checkpoint.hpp"

namespace tensorkeep::python {

/// A tensor over the memory that a `tensorkeep._memory.View` describes, which must outlive it.
Tensor borrowed_tensor(nb::handle view);

/// `views` is a dict of such views by name.
Checkpoint borrowed_checkpoint(const nb::dict& views, nb::handle metadata);

}  // namespace tensorkeep::python
