#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace tensorkeep {

/// CRC-32C (Castagnoli), on the CPU's own instruction where it has one.
std::uint32_t crc32c(std::span<const std::byte> bytes);
/// The CRC-32C of two runs of bytes in a row, from that of each.
std::uint32_t crc32c_combine(std::uint32_t left, std::uint32_t right, std::uint64_t right_size);

}  // namespace tensorkeep
