#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "tensorkeep/checksums.hpp"

// The value of `checksums_key`: "crc64:", the header's checksum, and then a comma and the checksum
// of each tensor, by their names. Each has a fixed width, so the text can be filled in last.
namespace tensorkeep {

inline constexpr std::string_view checksums_key_stem = "tensorkeep.checksums.";
inline constexpr std::string_view checksums_start = "crc64:";
inline constexpr std::size_t checksum_digits = 16;

std::string checksum_hex(std::uint64_t crc);
/// Where the checksum of the tensor with this rank among the names starts.
constexpr std::size_t checksum_position(std::size_t rank) {
  return checksums_start.size() + (rank + 1) * (checksum_digits + 1);
}

/// Covers what the tensors' checksums do not: the other metadata, names, dtypes and shapes.
class HeaderChecksum {
 public:
  explicit HeaderChecksum(const Metadata& metadata);
  /// In the order of their names.
  void add(std::string_view name, DType dtype, std::span<const std::uint64_t> shape);
  /// The value, up to the first tensor's comma.
  std::string text() const;

 private:
  std::uint64_t crc_ = 0;
};

}  // namespace tensorkeep
