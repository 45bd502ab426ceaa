#pragma once

#include <cstdint>
#include <vector>

#include "tensorkeep/transfer.hpp"

namespace tensorkeep {

/// Room in a header for the checksum of a range of the file.
struct ChecksumSlot {
  Range covered;
  std::span<std::byte> digits;
};

/// Where every byte of a safetensors file goes.
struct FilePlan {
  /// The header, then the tensors. Names point into the checkpoint.
  std::vector<Placement> placements;
  std::uint64_t size = 0;
  /// In the order of the file. They point into the header's memory.
  std::vector<ChecksumSlot> checksums;
};

/// Lays the file out as the reference does. Throws for anything that could not be read back. It has
/// room for checksums if `checksum` or the metadata asks for them.
FilePlan plan_file(const Checkpoint& checkpoint, bool checksum = false);

}  // namespace tensorkeep
