#pragma once

#include <vector>

#include "formats/deepspeed/states.hpp"

// Where ZeRO puts each parameter among the flat tensors of its ranks.
namespace tensorkeep::deepspeed {

/// The trained parameters, lazily. Throws unless they fill the ranks' flat tensors.
std::vector<NamedTensor> join_trained(const std::vector<std::vector<Parameter>>& groups,
                                      const std::vector<OptimizerState>& ranks);

/// A frozen parameter of stage 3, from each rank's part.
Tensor join_frozen(const Shape& shape, std::vector<Tensor> parts);

}  // namespace tensorkeep::deepspeed
