#pragma once

namespace tensorkeep {

/// How many threads compute at once: the number set here or in `TENSORKEEP_THREADS`, or else the
/// CPUs that the affinity mask and the cgroup's quota allow.
unsigned num_threads();

/// Caps the threads of every later call, those that only wait for a device included.
/// 0 restores the default.
void set_num_threads(unsigned count) noexcept;

}  // namespace tensorkeep
