#include "core/safetensors/checksum_text.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/digests/crc.hpp"

namespace tensorkeep {
namespace {

std::uint64_t extended(std::uint64_t crc, const std::string& line) {
  return crc_of(Crc::crc64, std::as_bytes(std::span(line)), crc);
}

}  // namespace

void request_checksums(std::optional<Metadata>& metadata) {
  if (!metadata) metadata.emplace();
  metadata->try_emplace(checksums_key);
}

bool has_checksums(const std::optional<Metadata>& metadata) {
  if (!metadata) return false;
  const auto first = metadata->lower_bound(std::string(checksums_key_stem));
  return first != metadata->end() && first->first.starts_with(checksums_key_stem);
}

std::string checksum_hex(std::uint64_t crc) { return fmt::format("{:0{}x}", crc, checksum_digits); }

HeaderChecksum::HeaderChecksum(const Metadata& metadata) {
  for (const auto& [key, value] : metadata) {
    if (key != checksums_key)
      crc_ = extended(crc_, fmt::format("{}:{}={}:{}\n", key.size(), key, value.size(), value));
  }
}

void HeaderChecksum::add(std::string_view name, DType dtype, std::span<const std::uint64_t> shape) {
  crc_ = extended(crc_, fmt::format("{}:{} {} [{}]\n", name.size(), name, dtype_name(dtype),
                                    fmt::join(shape, ",")));
}

std::string HeaderChecksum::text() const {
  return std::string(checksums_start) + checksum_hex(crc_);
}

}  // namespace tensorkeep
