#pragma once

#include <sys/random.h>

#include <cstdint>
#include <random>

namespace tensorkeep {

/// Bits that no other process or fork repeats. The kernel comes first, as `std::random_device`
/// asks the CPU for its features each time, which is slow in a virtual machine.
inline std::uint64_t random_bits() {
  std::uint64_t bits = 0;
  if (::getrandom(&bits, sizeof bits, GRND_NONBLOCK) > 0) return bits;
  std::random_device device;
  return std::uniform_int_distribution<std::uint64_t>()(device);
}

}  // namespace tensorkeep
