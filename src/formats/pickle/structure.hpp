#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "formats/containers/pickle/graph.hpp"

// Passes over a whole graph, each in linear time.
namespace tensorkeep::pickle {

void check_depth(std::size_t depth, std::string_view path);

/// For each node, whether it is a tensor or leads to one.
std::vector<bool> find_tensor_holders(const Graph& graph);

/// Throws if the containers at the top hold themselves, or nest too deep. Objects may do both:
/// configurations and trainers point back at their parents.
void check_containers(const Graph& graph, std::string_view path);

}  // namespace tensorkeep::pickle
