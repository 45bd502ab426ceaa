#include "formats/hdf5/filters.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <string_view>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "core/digests/crc.hpp"
#include "formats/containers/decompress.hpp"

namespace tensorkeep::hdf5 {
namespace {

constexpr std::uint64_t deflate = 1, shuffle = 2, fletcher32 = 3, lzf = 32000;
constexpr std::uint64_t checksum_bytes = 4;
[[noreturn]] void fail_chunk(std::string_view fault) {
  fail(ErrorCode::corrupt, "one of its chunks {}. Download or copy the file again", fault);
}

std::string name_of(std::uint64_t id) {
  constexpr auto names =
      std::to_array<std::pair<std::uint64_t, const char*>>({{4, "szip"},
                                                            {5, "N-bit"},
                                                            {6, "scale-offset"},
                                                            {307, "bzip2"},
                                                            {32001, "Blosc"},
                                                            {32004, "LZ4"},
                                                            {32008, "bitshuffle"},
                                                            {32013, "ZFP"},
                                                            {32015, "Zstandard"},
                                                            {32026, "Blosc2"}});
  for (const auto& [known, name] : names) {
    if (known == id) return name;
  }
  return fmt::format("number {}", id);
}

/// Over big-endian pairs of bytes, in ones' complement: a sum that is not zero never becomes so.
std::uint32_t fletcher_sum(std::span<const std::byte> bytes) {
  const auto folded = [](std::uint64_t sum) { return sum == 0 ? 0 : (sum - 1) % 0xFFFF + 1; };
  std::uint64_t low = 0, high = 0;
  for (std::size_t at = 0; at < bytes.size();) {
    for (const std::size_t end = std::min<std::uint64_t>(bytes.size(), at + mib); at < end;
         at += 2) {
      low += std::to_integer<std::uint64_t>(bytes[at]) << 8;
      if (at + 1 < end) low += std::to_integer<std::uint64_t>(bytes[at + 1]);
      high += low;
    }
    low = folded(low);
    high = folded(high);
  }
  return static_cast<std::uint32_t>(high << 16 | low);
}

std::span<std::byte> without_checksum(std::span<std::byte> bytes) {
  if (bytes.size() < checksum_bytes) fail_chunk("is too short");
  const auto data = bytes.first(bytes.size() - checksum_bytes);
  std::uint32_t stored = 0;
  std::memcpy(&stored, &bytes[data.size()], checksum_bytes);
  const std::uint32_t sum = fletcher_sum(data);
  // Releases before 1.6.3 swapped the bytes of each half.
  const std::uint32_t swapped = (sum & 0x00FF00FF) << 8 | (sum >> 8 & 0x00FF00FF);
  if (!sums_agree(sum, stored) && stored != swapped) fail_chunk("does not match its checksum");
  return data;
}

void unshuffle(std::span<const std::byte> in, std::span<std::byte> out, std::size_t width) {
  if (width == 0) fail_chunk("has elements of no size");
  unshuffle_bytes(in, out, width);
}

/// A byte below 32 starts literal bytes. Any other has a length in its top three bits, and the
/// high bits of a distance back.
void expand_lzf(std::span<const std::byte> in, std::span<std::byte> out) {
  std::size_t read = 0, written = 0;
  const auto next = [&] {
    if (read == in.size()) fail_chunk("ends too early");
    return std::to_integer<std::size_t>(in[read++]);
  };
  while (read < in.size()) {
    const std::size_t control = next();
    if (control < 32) {
      const std::size_t length = control + 1;
      if (!fits(read, length, in.size()) || !fits(written, length, out.size()))
        fail_chunk("is damaged");
      std::memcpy(&out[written], &in[read], length);
      read += length;
      written += length;
      continue;
    }
    const std::size_t length = 2 + (control >> 5 == 7 ? 7 + next() : control >> 5);
    const std::size_t distance = ((control & 31) << 8 | next()) + 1;
    if (distance > written || !fits(written, length, out.size())) fail_chunk("is damaged");
    for (const std::size_t end = written + length; written < end; ++written)
      out[written] = out[written - distance];
  }
  if (written != out.size()) fail_chunk("ends too early");
}

}  // namespace

void check_filters(const Filters& filters, std::uint64_t stored, std::uint64_t size) {
  bool is_compressed = false;
  std::uint64_t checked_size = size;
  for (const Filter& filter : filters) {
    if (filter.id == fletcher32) checked_size += checksum_bytes;
    if (filter.id == fletcher32 || filter.id == shuffle) continue;
    if ((filter.id != deflate && filter.id != lzf) || std::exchange(is_compressed, true)) {
      fail(ErrorCode::unsupported,
           "it is stored through the HDF5 filter {}, which cannot be read. Rewrite the file with "
           "`h5repack -f NONE`",
           name_of(filter.id));
    }
  }
  if (is_compressed ? size / largest_ratio > stored : stored != checked_size)
    fail_chunk(fmt::format("has {} bytes for {}", with_commas(stored), with_commas(size)));
}

Buffer undo_filters(const Filters& filters, Buffer stored, std::uint64_t size) {
  auto checksums = std::ranges::count(filters, fletcher32, &Filter::id);
  for (auto filter = filters.rbegin(); filter != filters.rend(); ++filter) {
    if (filter->id == fletcher32) {
      stored.span = without_checksum(stored.span);
      --checksums;
      continue;
    }
    Buffer out =
        allocate(filter->id == shuffle ? stored.span.size() : size + checksums * checksum_bytes);
    if (filter->id == shuffle) unshuffle(stored.span, out.span, filter->first_setting);
    if (filter->id == deflate) decompress(Codec::zlib, stored.span, out.span);
    if (filter->id == lzf) expand_lzf(stored.span, out.span);
    stored = std::move(out);
  }
  return stored;
}

}  // namespace tensorkeep::hdf5
