#pragma once

#include <cstdint>
#include <span>

#include "tensorkeep/transfer.hpp"

// Moving tensors to and from a GPU's memory, which the caller allocates. The driver is loaded at
// first use. docs/gpu.md says what has run on hardware.
namespace tensorkeep {

enum class DeviceKind : std::uint8_t { cuda, hip };

struct DeviceStream {
  DeviceKind kind = DeviceKind::cuda;
  /// As the driver counts devices.
  int device = 0;
  /// A stream of the device's primary context, on which the copies are ordered; null for the
  /// default one.
  void* stream = nullptr;

  bool operator==(const DeviceStream&) const = default;
};

/// Whether the driver's library is there, with every function that is needed.
bool has_driver(DeviceKind kind);

/// Reads each tensor to the device address of the same index, through a ring of pinned buffers.
/// When it returns or throws, no copy is in flight.
Stats load_to_device(const Checkpoint& checkpoint, std::span<const std::uint64_t> addresses,
                     const DeviceStream& target, const TransferOptions& options = {});

/// Row-major device memory, which must outlive the tensor. Saving it streams through such a ring.
Tensor device_tensor(TensorType type, std::uint64_t address, const DeviceStream& source);

}  // namespace tensorkeep
