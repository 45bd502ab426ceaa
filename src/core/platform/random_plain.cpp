#include <random>

#include "core/platform/random.hpp"

namespace tensorkeep::platform {

std::uint64_t random_bits() {
  std::random_device device;
  return std::uniform_int_distribution<std::uint64_t>()(device);
}

}  // namespace tensorkeep::platform
