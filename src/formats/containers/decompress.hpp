#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

// Whole items, in memory. Each function throws `corrupt` for damage or a failed checksum.
namespace tensorkeep {

/// Deflate cannot do better, and LZF does worse.
inline constexpr std::uint64_t largest_ratio = 1032;

enum class Codec : std::uint8_t { zlib, gzip, zstd, snappy };

/// The item must fill `out` exactly.
void decompress(Codec codec, std::span<const std::byte> in, std::span<std::byte> out);
/// For an item of unknown size. Throws `limit_exceeded` past `limit`.
std::string decompress(Codec codec, std::span<const std::byte> in, std::uint64_t limit);

/// Undoes the filter that puts the first bytes of all elements first, and so on. `width` is not 0.
/// Bytes past the last whole element are copied.
void unshuffle_bytes(std::span<const std::byte> in, std::span<std::byte> out, std::size_t width);

}  // namespace tensorkeep
