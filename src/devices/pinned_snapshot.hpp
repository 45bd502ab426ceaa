#pragma once

#include <optional>
#include <span>
#include <vector>

#include "tensorkeep/device.hpp"

namespace tensorkeep {

struct DeviceMemory {
  DeviceStream stream;
  Range addresses;
};

/// Copies each straight into one block of pinned memory, which the next snapshot reuses once the
/// results are dropped. Empty if that much memory cannot be pinned. No copy outlives the call.
std::optional<std::vector<Bytes>> pinned_snapshot(std::span<const DeviceMemory> sources);

}  // namespace tensorkeep
