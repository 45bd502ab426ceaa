#pragma once

#include "bindings.hpp"
#include "tensorkeep/checkpoint.hpp"

namespace tensorkeep::python {

/// Copies the tensors that `views` describe: those on a GPU into pinned memory, if there is room.
Checkpoint snapshot_of(const nb::dict& views, nb::handle metadata);

}  // namespace tensorkeep::python
