#pragma once

#include <bit>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "formats/hdf5/filters.hpp"
#include "formats/hdf5/protocol.hpp"
#include "tensorkeep/shape.hpp"
#include "tensorkeep/source.hpp"

namespace tensorkeep::hdf5 {

struct Chunk {
  /// Its row-major place in the grid of chunks.
  std::uint64_t cell = 0;
  Range range;
  /// One bit for each filter.
  std::uint64_t skipped_filters = 0;
};

/// As the lister gave it. `tensor_of` checks it.
struct Storage {
  Layout layout = Layout::refused;
  std::endian byte_order = std::endian::little;
  /// The file, or a compact dataset's own bytes.
  std::shared_ptr<const Source> source;
  Range range;
  Shape chunk_shape;
  Filters filters;
  std::vector<Chunk> chunks;
  /// One element as stored, or empty.
  std::string fill;
  std::string refusal;
};

}  // namespace tensorkeep::hdf5
