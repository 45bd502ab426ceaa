#include "formats/containers/decompress.hpp"

#include <libdeflate.h>
#include <snappy-c.h>
#include <zstd.h>
#include <zstd_errors.h>

#include <algorithm>
#include <memory>
#include <optional>

#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"

namespace tensorkeep {
namespace {

[[noreturn]] void fail_undecodable() { fail_damaged("its compressed data is damaged"); }

/// The size of the item; empty if `out` is too small for it.
std::optional<std::size_t> try_into(Codec codec, std::span<const std::byte> in,
                                    std::span<std::byte> out) {
  std::size_t size = out.size();
  if (codec == Codec::zstd) {
    size = ZSTD_decompress(out.data(), out.size(), in.data(), in.size());
    if (ZSTD_getErrorCode(size) == ZSTD_error_dstSize_tooSmall) return std::nullopt;
    if (ZSTD_isError(size) != 0) fail_undecodable();
  } else if (codec == Codec::snappy) {
    const snappy_status status = snappy_uncompress(as_text(in).data(), in.size(),
                                                   reinterpret_cast<char*>(out.data()), &size);
    if (status == SNAPPY_BUFFER_TOO_SMALL) return std::nullopt;
    if (status != SNAPPY_OK) fail_undecodable();
  } else {
    const std::unique_ptr<libdeflate_decompressor, void (*)(libdeflate_decompressor*)> state(
        libdeflate_alloc_decompressor(), libdeflate_free_decompressor);
    if (!state) throw std::bad_alloc();
    const auto run = codec == Codec::zlib ? libdeflate_zlib_decompress : libdeflate_gzip_decompress;
    const auto status = run(state.get(), in.data(), in.size(), out.data(), out.size(), &size);
    if (status == LIBDEFLATE_INSUFFICIENT_SPACE) return std::nullopt;
    if (status != LIBDEFLATE_SUCCESS) fail_undecodable();
  }
  return size;
}

template <std::size_t Width>
void interleave(const std::byte* __restrict in, std::byte* __restrict out, std::size_t count) {
  for (std::size_t at = 0; at < count; ++at) {
    for (std::size_t byte = 0; byte < Width; ++byte) out[at * Width + byte] = in[byte * count + at];
  }
}

}  // namespace

void unshuffle_bytes(std::span<const std::byte> in, std::span<std::byte> out, std::size_t width) {
  const std::size_t count = in.size() / width;
  switch (width) {
    case 2:
      interleave<2>(in.data(), out.data(), count);
      break;
    case 4:
      interleave<4>(in.data(), out.data(), count);
      break;
    case 8:
      interleave<8>(in.data(), out.data(), count);
      break;
    default:
      for (std::size_t at = 0; at < count * width; ++at)
        out[at] = in[at % width * count + at / width];
  }
  std::ranges::copy(in.subspan(count * width), out.subspan(count * width).begin());
}

void decompress(Codec codec, std::span<const std::byte> in, std::span<std::byte> out) {
  if (try_into(codec, in, out) == out.size()) return;
  fail_damaged("its compressed data does not hold the {} bytes that it should",
               with_commas(out.size()));
}

std::string decompress(Codec codec, std::span<const std::byte> in, std::uint64_t limit) {
  for (std::uint64_t room = 4 * in.size() + 4 * kib;; room *= 4) {
    std::string out(std::min(room, limit), '\0');
    if (const auto size = try_into(codec, in, std::as_writable_bytes(std::span(out)))) {
      out.resize(*size);
      return out;
    }
    if (room >= limit)
      fail(ErrorCode::limit_exceeded, "a compressed part of it holds more than the limit of {}",
           format_bytes(limit));
  }
}

}  // namespace tensorkeep
