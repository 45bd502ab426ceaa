#pragma once

#include <cstdint>
#include <vector>

#include "tensorkeep/transfer.hpp"

namespace tensorkeep {

/// Where every byte of a safetensors file goes.
struct FilePlan {
  /// The header, then the tensors. Names point into the checkpoint.
  std::vector<Placement> placements;
  std::uint64_t size = 0;
};

/// Lays the file out as the reference does. Throws for anything that could not be read back.
FilePlan plan_file(const Checkpoint& checkpoint);

}  // namespace tensorkeep
