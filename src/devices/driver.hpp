#pragma once

#include <cstddef>
#include <cstdint>

#include "tensorkeep/device.hpp"

namespace tensorkeep {

using DeviceAddress = unsigned long long;  // as CUDA declares it

// The member, CUDA's symbol, HIP's symbol and the parameters. Each returns 0 for success. Contexts,
// streams and events are pointers. A test checks this list against the vendors' headers.
// clang-format off
#define TENSORKEEP_DRIVER_FUNCTIONS(X) \
  X(init, cuInit, hipInit, unsigned) \
  X(get_device, cuDeviceGet, hipDeviceGet, int*, int) \
  X(retain_context, cuDevicePrimaryCtxRetain, hipDevicePrimaryCtxRetain, void**, int) \
  X(release_context, cuDevicePrimaryCtxRelease_v2, hipDevicePrimaryCtxRelease, int) \
  X(push_context, cuCtxPushCurrent_v2, hipCtxPushCurrent, void*) \
  X(pop_context, cuCtxPopCurrent_v2, hipCtxPopCurrent, void**) \
  X(allocate_pinned, cuMemHostAlloc, hipHostMalloc, void**, std::size_t, unsigned) \
  X(free_pinned, cuMemFreeHost, hipHostFree, void*) \
  X(copy_to_device, cuMemcpyHtoDAsync_v2, hipMemcpyHtoDAsync, tensorkeep::DeviceAddress, const void*, std::size_t, void*) \
  X(copy_to_host, cuMemcpyDtoHAsync_v2, hipMemcpyDtoHAsync, void*, tensorkeep::DeviceAddress, std::size_t, void*) \
  X(create_event, cuEventCreate, hipEventCreateWithFlags, void**, unsigned) \
  X(record_event, cuEventRecord, hipEventRecord, void*, void*) \
  X(wait_for_event, cuEventSynchronize, hipEventSynchronize, void*) \
  X(destroy_event, cuEventDestroy_v2, hipEventDestroy, void*) \
  X(wait_for_stream, cuStreamSynchronize, hipStreamSynchronize, void*)
// clang-format on

/// Waiting sleeps instead of spinning, and no time is recorded.
inline constexpr unsigned event_flags = 0x1U | 0x2U;
/// For waits that are too short to be worth waking from.
inline constexpr unsigned spinning_event_flags = 0x2U;
/// Pinned for every device, and not only the current one.
inline constexpr unsigned pinned_flags = 0x1U;

struct Driver {
#define TENSORKEEP_MEMBER(member, cuda, hip, ...) int (*member)(__VA_ARGS__) = nullptr;
  TENSORKEEP_DRIVER_FUNCTIONS(TENSORKEEP_MEMBER)
#undef TENSORKEEP_MEMBER
};

/// Throws `unavailable`. The library stays loaded.
const Driver& load_driver(DeviceKind kind);

/// Throws unless `status` is success. `action` follows "cannot".
void check_driver(int status, const char* action);

}  // namespace tensorkeep
