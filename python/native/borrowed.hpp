#pragma once

#include "bindings.hpp"
#include "tensorkeep/checkpoint.hpp"

namespace tensorkeep::python {

/// A tensor over the memory that a `tensorkeep._memory.View` describes, which must outlive it.
/// A `_native.Tensor` stands for itself.
Tensor borrowed_tensor(nb::handle view);

/// A tensor that keeps the view alive, which is one of the host's memory. With `can_move`, the
/// view's owner is a storage of torch's, which is asked for its address at each read.
Tensor held_tensor(nb::handle view, bool can_move);

/// `views` is a dict of such views by name.
Checkpoint borrowed_checkpoint(const nb::dict& views, nb::handle metadata);

}  // namespace tensorkeep::python
