#pragma once

#include <cstdint>

namespace tensorkeep::platform {

/// Bits that no other process or fork repeats.
std::uint64_t random_bits();

}  // namespace tensorkeep::platform
