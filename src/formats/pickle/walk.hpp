#pragma once

#include <string>

#include "formats/collector.hpp"
#include "formats/torch/storage.hpp"

namespace tensorkeep {

/// Names each tensor of a pickle by its path below `prefix`, and lists what is not one.
void collect_tensors(const pickle::Graph& graph, std::string prefix,
                     const torch::FindStorage& find_storage, Collector& out);

}  // namespace tensorkeep
