#pragma once

#include <bit>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "formats/flax/element_type.hpp"

namespace tensorkeep::orbax {

enum class Compressor : std::uint8_t { none, zstd, gzip, zlib, blosc };

struct Sharding;

/// How a chunk becomes bytes, in the order of the steps.
struct Encoding {
  /// Dimension `d` of what is stored is dimension `order[d]` of the chunk.
  std::vector<std::size_t> order;
  /// If there is one, it takes the place of the steps below.
  std::shared_ptr<const Sharding> sharding;
  std::endian byte_order = std::endian::little;
  Compressor compressor = Compressor::none;
  bool has_checksum = false;
};

/// A chunk that is made of smaller ones, and an index of them.
struct Sharding {
  Shape chunk_shape;
  Encoding chunks;
  Encoding index;
  bool is_index_first = false;
};

struct ZarrArray {
  ElementType element;
  Shape shape;
  Shape chunk_shape;
  Encoding encoding;
  /// A chunk's key is `key_start`, and its place in the grid with `separator` between.
  std::string key_start;
  char separator = '.';
  /// The fill value, which stands for chunks that are left out, is zero.
  bool fills_with_zero = false;
};

/// Reads a `.zarray` or a `zarr.json`. Throws `unsupported` for a dtype or a codec that cannot be
/// read.
ZarrArray read_zarr_metadata(const Source& source);
/// Whether a `zarr.json` is that of a group of arrays.
bool is_zarr_group(const Source& source);

}  // namespace tensorkeep::orbax
