#pragma once

#include <cstdint>
#include <vector>

#include "transforms/blocks/block_types.hpp"

namespace tensorkeep {

/// A lattice, arranged for trying all of its points. A point's key has a digit for each coordinate,
/// lowest first, that picks its level: eight digits of two bits, or four of three. The error of a
/// point is the sum of the errors of its two halves, and many points share a half.
struct LatticeIndex {
  /// The points that share an upper half.
  struct Run {
    std::uint32_t upper;
    /// Where the run ends in `members`. Its length is even.
    std::uint32_t end;
  };

  /// The value of each digit, in ascending order.
  std::vector<std::uint8_t> levels;
  /// The lower halves that occur.
  std::vector<std::uint8_t> lowers;
  std::vector<Run> runs;
  /// For each point of each run, the place of its lower half in `lowers`.
  std::vector<std::uint8_t> members;
  /// The number that the format stores for each key.
  std::vector<std::uint16_t> numbers;
};

/// For the IQ2 and IQ3 types. The index is built at the first call.
const LatticeIndex& lattice_index(BlockId id);

}  // namespace tensorkeep
