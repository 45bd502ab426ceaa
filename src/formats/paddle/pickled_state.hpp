#pragma once

#include "formats/containers/pickle/graph.hpp"

namespace tensorkeep::paddle {

/// If `paddle.save` wrote the pickle, gives its tensors the dtypes and the places that
/// `paddle.load` does. Any other graph stays as it is.
void restate_tensors(pickle::Graph& graph);

}  // namespace tensorkeep::paddle
