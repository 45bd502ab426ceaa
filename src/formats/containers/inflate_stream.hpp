#pragma once

#include <cstdint>

#include "tensorkeep/source.hpp"

namespace tensorkeep {

enum class StreamCodec : std::uint8_t { deflate, gzip, zlib, zstd, lz4 };

/// Reads all of `data` once, and shows what it holds to `visit`, in pieces of up to 1 MiB. Frames
/// may follow each other, and zeros may follow the last. Throws `corrupt` for anything else, for
/// damage, and for a failed checksum. Can be interrupted.
void inflate_stream(StreamCodec codec, const Source& data, const Source::Visitor& visit);

}  // namespace tensorkeep
