#pragma once

#include <cstddef>
#include <span>

namespace tensorkeep {

/// A buffer of Blosc 1 with LZ4, Snappy, zlib or zstd inside, which must fill `out` exactly.
void decompress_blosc(std::span<const std::byte> in, std::span<std::byte> out);

}  // namespace tensorkeep
