#pragma once

#include <array>
#include <cstdint>

// The points that the IQ types index. Each byte of an entry is one signed coordinate.
namespace tensorkeep {

extern const std::array<std::uint64_t, 256> iq2_xxs_lattice;
extern const std::array<std::uint64_t, 512> iq2_xs_lattice;
extern const std::array<std::uint64_t, 1024> iq2_s_lattice;
/// These two have four coordinates.
extern const std::array<std::uint64_t, 256> iq3_xxs_lattice;
extern const std::array<std::uint64_t, 512> iq3_s_lattice;
/// In eighths, and moved up by one of them.
extern const std::array<std::uint64_t, 2048> iq1_lattice;

/// The values of the codes of IQ4_NL and IQ4_XS.
inline constexpr std::array<std::int8_t, 16> iq4_levels{-127, -104, -83, -65, -49, -35, -22, -10,
                                                        1,    13,   25,  38,  53,  69,  89,  113};

}  // namespace tensorkeep
