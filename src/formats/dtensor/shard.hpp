#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "formats/state/saved_state.hpp"
#include "tensorkeep/transform.hpp"

namespace tensorkeep::dtensor {

/// What one rank holds of a DTensor.
struct Shard {
  /// Of the whole tensor.
  TensorType type;
  /// Empty for a rank outside the tensor's mesh.
  std::optional<Shape> coordinate;
  /// The same for all ranks that hold the same values.
  Shape part;
  std::vector<Piece> pieces;
  /// How many ranks the mesh has that this one was taken from.
  std::uint64_t world_size = 0;
};

bool is_dtensor(const state::Value& value);

/// Throws `unsupported` for a placement that cannot be joined.
Shard read_shard(const state::Value& dtensor);

}  // namespace tensorkeep::dtensor
