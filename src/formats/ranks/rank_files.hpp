#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "formats/format.hpp"
#include "formats/state/saved_state.hpp"

// What the formats share in which each rank has called `torch.save` on its own part.
namespace tensorkeep::ranks {

/// What a report calls the files that one rank's file lacks. Python's `open` warns of it.
inline constexpr const char* other_ranks = "(other ranks)";

/// Reads a pickle or a saved state, and adds its imports to `imports`.
state::SavedState read_state(const SourcePtr& file, const OpenOptions& options,
                             pickle::Imports& imports);

using VisitRank = std::function<void(std::size_t index, const state::Value& root)>;
/// Reads these files of the collector's folder a few at a time, and visits them in order, on the
/// calling thread. Only the tensors that `visit` keeps stay in memory.
void visit_states(const std::vector<std::string>& names, Collector& out, const VisitRank& visit);

/// An enum gives its value.
std::optional<std::uint64_t> count_in(const state::Value& value);
/// Throws `corrupt` unless it is a list, a tuple or a size of whole numbers from 0.
Shape counts_in(const state::Value& value, std::string_view what);
/// Empty for anything but a tensor or an array. Bytes are none.
std::optional<Tensor> tensor_in(const state::Value& value);

/// Equal for tensors that are the same view of the same bytes; empty if that is not known.
std::string place_of(const Tensor& tensor);

}  // namespace tensorkeep::ranks
