#include "core/platform/random.hpp"

#include <sys/random.h>

#include <random>

namespace tensorkeep::platform {

// The kernel comes first, as `std::random_device` asks the CPU for its features each time, which is
// slow in a virtual machine.
std::uint64_t random_bits() {
  std::uint64_t bits = 0;
  if (::getrandom(&bits, sizeof bits, GRND_NONBLOCK) > 0) return bits;
  std::random_device device;
  return std::uniform_int_distribution<std::uint64_t>()(device);
}

}  // namespace tensorkeep::platform
