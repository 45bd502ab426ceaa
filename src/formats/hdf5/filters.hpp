#pragma once

#include <cstdint>
#include <vector>

#include "tensorkeep/bytes.hpp"

namespace tensorkeep::hdf5 {

struct Filter {
  std::uint64_t id = 0;
  std::uint64_t first_setting = 0;
};
/// In the order in which they were applied.
using Filters = std::vector<Filter>;

/// Throws `unsupported` unless `undo_filters` can undo them all, and `corrupt` if they cannot have
/// made `stored` bytes of `size`.
void check_filters(const Filters& filters, std::uint64_t stored, std::uint64_t size);

/// The `size` bytes of a chunk. Checks its checksums.
Buffer undo_filters(const Filters& filters, Buffer stored, std::uint64_t size);

}  // namespace tensorkeep::hdf5
