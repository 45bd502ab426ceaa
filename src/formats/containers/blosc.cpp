#include "formats/containers/blosc.hpp"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <vector>

#include "core/base/fail.hpp"
#include "formats/containers/decompress.hpp"

namespace tensorkeep {
namespace {

using Input = std::span<const std::byte>;
using Output = std::span<std::byte>;

constexpr unsigned bytes_shuffled = 0x01;
constexpr unsigned only_copied = 0x02;
constexpr unsigned bits_shuffled = 0x04;
constexpr unsigned not_split = 0x10;

[[noreturn]] void fail_bad_blosc() { fail_damaged("its Blosc data is cut off or damaged"); }

Input take(Input& in, std::size_t size) {
  if (size > in.size()) fail_bad_blosc();
  const Input front = in.first(size);
  in = in.subspan(size);
  return front;
}

template <class T>
std::size_t take_number(Input& in) {
  T number = 0;
  std::memcpy(&number, take(in, sizeof(T)).data(), sizeof(T));
  return number;
}

/// A block of LZ4: literals and matches in turn, with their lengths in the nibbles of a token.
void decompress_lz4(Input in, Output out) {
  const auto length = [&](std::size_t nibble) {
    std::size_t total = nibble;
    for (std::size_t more = nibble == 15 ? 255 : 0; more == 255; total += more)
      more = take_number<std::uint8_t>(in);
    return total;
  };
  std::size_t at = 0;
  while (true) {
    const std::size_t token = take_number<std::uint8_t>(in);
    const Input literals = take(in, length(token >> 4));
    if (literals.size() > out.size() - at) fail_bad_blosc();
    std::ranges::copy(literals, out.data() + at);
    at += literals.size();
    if (in.empty()) break;
    const std::size_t distance = take_number<std::uint16_t>(in);
    const std::size_t end = at + length(token & 15) + 4;
    if (distance == 0 || distance > at || end > out.size()) fail_bad_blosc();
    for (; at < end; ++at) out[at] = out[at - distance];
  }
  if (at != out.size()) fail_bad_blosc();
}

void decompress_stream(std::size_t method, Input in, Output out) {
  if (in.size() == out.size()) {
    std::ranges::copy(in, out.data());
    return;
  }
  switch (method) {
    case 1:
      return decompress_lz4(in, out);
    case 2:
      return decompress(Codec::snappy, in, out);
    case 3:
      return decompress(Codec::zlib, in, out);
    case 4:
      return decompress(Codec::zstd, in, out);
    default:
      fail(ErrorCode::unsupported, "Blosc's compressor {} cannot be read", method);
  }
}

/// `in` has a plane for each byte, or for each bit, of an element. A remainder is not shuffled.
void unshuffle(std::size_t flags, std::size_t width, Input in, Output out) {
  if ((flags & bytes_shuffled) != 0 && width > 1) return unshuffle_bytes(in, out, width);
  const std::size_t count = in.size() / width;
  std::size_t done = count * width;
  if ((flags & bits_shuffled) != 0 && count % 8 == 0) {
    std::ranges::fill(out, std::byte{0});
    for (std::size_t plane = 0; plane < 8 * width; ++plane) {
      for (std::size_t at = 0; at < count; ++at) {
        const std::byte bit = in[(plane * count + at) / 8] >> (at % 8) & std::byte{1};
        out[at * width + plane / 8] |= bit << (plane % 8);
      }
    }
  } else {
    done = 0;
  }
  std::ranges::copy(in.subspan(done), out.data() + done);
}

}  // namespace

void decompress_blosc(Input in, Output out) {
  Input rest = in;
  const std::size_t version = take_number<std::uint8_t>(rest);
  take(rest, 1);  // the version of the inner format
  const std::size_t flags = take_number<std::uint8_t>(rest);
  const std::size_t width = take_number<std::uint8_t>(rest);
  const std::size_t size = take_number<std::uint32_t>(rest);
  const std::size_t block_size = take_number<std::uint32_t>(rest);
  if (take_number<std::uint32_t>(rest) != in.size() || version != 2 || size != out.size() ||
      width == 0 || block_size == 0)
    fail_bad_blosc();
  if ((flags & only_copied) != 0) {
    std::ranges::copy(take(rest, size), out.data());
    return;
  }
  std::vector<std::byte> block;
  for (std::size_t at = 0; at < size; at += block_size) {
    block.resize(std::min(block_size, size - at));
    // A whole block that is large enough has a stream for each byte of an element.
    const bool is_split = (flags & not_split) == 0 && block.size() == block_size && width <= 16 &&
                          block_size / width >= 128;
    if (is_split && block_size % width != 0) fail_bad_blosc();
    const std::size_t stream_size = is_split ? block_size / width : block.size();
    Input streams = in;
    take(streams, take_number<std::uint32_t>(rest));
    for (std::size_t done = 0; done < block.size(); done += stream_size) {
      const Input stream = take(streams, take_number<std::uint32_t>(streams));
      decompress_stream(flags >> 5, stream, Output(block).subspan(done, stream_size));
    }
    unshuffle(flags, width, block, out.subspan(at, block.size()));
  }
}

}  // namespace tensorkeep
