#pragma once

#include <span>

#include "formats/containers/pickle/graph.hpp"

// Some libraries keep arrays in forms of their own. These functions restate them in a graph as
// NumPy pickles them, so that whatever reads the graph needs no case for those libraries.
namespace tensorkeep::pickle {

Id add_bytes(Graph& graph, std::shared_ptr<const Source> bytes);
Id add_shape(Graph& graph, std::span<const std::uint64_t> sizes);
/// For a type such as "<f4", or "<ml_dtypes.bfloat16".
Id add_dtype(Graph& graph, std::string_view descr);
Id add_array(Graph& graph, Id data, Id dtype, Id shape, bool fortran_order);

/// Whatever refers to `old` then refers to the same content as `by`.
inline void replace(Graph& graph, Id old, Id by) { graph.nodes[old] = graph.nodes[by]; }

}  // namespace tensorkeep::pickle
