#include "formats/orbax/zarr_tensor.hpp"

#include <algorithm>
#include <cstring>
#include <optional>
#include <utility>
#include <vector>

#include "core/base/arithmetic.hpp"
#include "core/base/runs.hpp"
#include "core/base/text.hpp"
#include "core/digests/crc.hpp"
#include "formats/containers/blosc.hpp"
#include "formats/containers/decompress.hpp"
#include "formats/containers/window.hpp"
#include "transforms/views/bands.hpp"
#include "transforms/views/chunked_tensor.hpp"

namespace tensorkeep::orbax {
namespace {

constexpr std::uint64_t checksum_bytes = 4;
constexpr std::uint64_t no_chunk = ~std::uint64_t{0};
/// Chunks that are read in turns must fit in the cache together, with room to spare.
constexpr std::uint64_t max_interleaved_bytes = 64 * mib;
constexpr std::uint64_t max_bands = 1 << 16;

std::string zero_of(DType dtype) { return std::string(dtype_bits(dtype) / 8, 0); }

bool is_plain(const Encoding& encoding) {
  return encoding.compressor == Compressor::none && !encoding.has_checksum;
}

Tensor plain_chunk(const TensorType& type, const SourcePtr& source, std::endian byte_order) {
  if (source->size() != type.bytes()) {
    throw make_error(ErrorCode::corrupt,
                     "a chunk is cut off or damaged: it has {} bytes, and should have {}. Download "
                     "or copy it again",
                     with_commas(source->size()), with_commas(type.bytes()))
        .in_file(source->name());
  }
  return strided_tensor(
      type, {source, 0, dense_strides(type.shape, dtype_bits(type.dtype) / 8), byte_order});
}

Bytes decode(const Source& source, const Encoding& encoding, std::uint64_t size) {
  Buffer stored = allocate(source.size());
  source.read_at(0, stored.span);
  if (encoding.has_checksum) {
    std::uint32_t expected = 0;
    const bool has_room = stored.span.size() >= checksum_bytes;
    if (has_room) {
      std::memcpy(&expected, stored.span.last(checksum_bytes).data(), checksum_bytes);
      stored.span = stored.span.first(stored.span.size() - checksum_bytes);
    }
    if (!has_room || !sums_agree(crc_of(Crc::crc32c, stored.span), expected))
      fail_damaged("a chunk's checksum does not match");
  }
  const Compressor compressor = encoding.compressor;
  if (compressor == Compressor::none) return Bytes::of(std::move(stored));
  Buffer values = allocate(size);
  if (compressor == Compressor::blosc) {
    decompress_blosc(stored.span, values.span);
  } else {
    const Codec deflate = compressor == Compressor::gzip ? Codec::gzip : Codec::zlib;
    decompress(compressor == Compressor::zstd ? Codec::zstd : deflate, stored.span, values.span);
  }
  return Bytes::of(std::move(values));
}

struct ChunkReader {
  std::optional<std::string> fill;
  std::shared_ptr<DecodeCache> cache;

  /// `used` is the size of the part that lies inside the array.
  Tensor chunk(const TensorType& type, const Shape& used, const SourcePtr& source,
               const Encoding& encoding) const {
    TensorType stored = type;
    Shape stored_used = used;
    std::vector<std::size_t> back(type.shape.size());
    for (std::size_t d = 0; d < back.size(); ++d) {
      stored.shape[d] = type.shape[encoding.order[d]];
      stored_used[d] = used[encoding.order[d]];
      back[encoding.order[d]] = d;
    }
    const Tensor values = encoding.sharding ? shard(stored, stored_used, source, *encoding.sharding)
                                            : elements(stored, source, encoding);
    return std::ranges::is_sorted(back) ? values : permute(values, back);
  }

  Tensor elements(const TensorType& type, const SourcePtr& source, const Encoding& encoding) const {
    if (is_plain(encoding)) return plain_chunk(type, source, encoding.byte_order);
    return decoded_tensor(type, cache, [type, source, encoding] {
      Bytes bytes =
          with_file(source->name(), [&] { return decode(*source, encoding, type.bytes()); });
      return plain_chunk(type, memory_source(std::move(bytes), source->name()),
                         encoding.byte_order);
    });
  }

  Tensor shard(const TensorType& type, const Shape& used, const SourcePtr& source,
               const Sharding& sharding) const {
    const Shape& cell = sharding.chunk_shape;
    for (std::size_t d = 0; d < cell.size(); ++d) {
      if (type.shape[d] % cell[d] == 0) continue;
      fail(ErrorCode::corrupt, "chunks of {} cannot make up a shard of {}. Save it again",
           format_shape(cell), format_shape(type.shape));
    }
    const Shape grid = grid_of(type.shape, cell);
    TensorType index_type{DType::u64, grid};
    index_type.shape.push_back(2);  // an offset and a size
    const std::uint64_t size =
        index_type.bytes() + (sharding.index.has_checksum ? checksum_bytes : 0);
    const std::uint64_t offset =
        sharding.is_index_first ? 0 : source->size() - std::min(size, source->size());
    const std::vector<std::uint64_t> index =
        chunk(index_type, index_type.shape, window(source, {offset, size}, source->name()),
              sharding.index)
            .values<std::uint64_t>();
    std::vector<Piece> pieces;
    for (std::size_t at = 0; at < index.size() / 2; ++at) {
      const Range range{index[2 * at], index[2 * at + 1]};
      const Shape start = start_of(at, grid, cell);
      const Shape part = inside(used, start, cell);
      if (element_count(part) == 0 || range == Range{no_chunk, no_chunk}) continue;
      const SourcePtr bytes = window(source, range, source->name());
      pieces.push_back({start, chunk({type.dtype, cell}, part, bytes, sharding.chunks)});
    }
    if (const std::uint64_t needed = element_count(grid_of(used, cell));
        !fill && pieces.size() != needed) {
      throw make_error(ErrorCode::corrupt,
                       "only {} of a shard's {} chunks are there. Save it again",
                       with_commas(pieces.size()), with_commas(needed))
          .in_file(source->name());
    }
    // What lies past the array's edge is never written, and never read.
    return chunked_tensor(type, cell, std::move(pieces), zero_of(type.dtype));
  }
};

/// Empty if `key` is not that of a chunk.
std::optional<Shape> chunk_start(const ZarrArray& array, std::string_view key) {
  if (!key.starts_with(array.key_start)) return std::nullopt;
  key.remove_prefix(array.key_start.size());
  Shape start = array.chunk_shape;
  for (std::size_t d = 0; d < start.size(); ++d) {
    const bool is_last = d + 1 == start.size();
    const std::size_t end = is_last ? key.size() : key.find(array.separator);
    const auto place = parse_count(key.substr(0, end));
    if (!place || end == std::string_view::npos) return std::nullopt;
    start[d] = checked_mul(start[d], *place);
    key.remove_prefix(is_last ? end : end + 1);
  }
  return key.empty() ? std::optional(start) : std::nullopt;
}

/// Reading row by row returns to each of the chunks that lie side by side. If they are too large
/// to be kept, each would be decoded again for every row. This is then the shape of such a band.
std::optional<Shape> large_band(const ZarrArray& array) {
  const Encoding* encoding = &array.encoding;
  Shape cell = array.chunk_shape;
  for (; encoding->sharding; encoding = &encoding->sharding->chunks) {
    if (std::ranges::is_sorted(encoding->order)) cell = encoding->sharding->chunk_shape;
  }
  if (is_plain(*encoding) || element_count(array.shape) == 0) return std::nullopt;
  cell = inside(array.shape, Shape(cell.size(), 0), cell);
  Shape band = array.shape;
  for (std::size_t d = 0; d < band.size(); ++d) {
    band[d] = cell[d];
    if (cell[d] > 1) break;
  }
  const bool is_large = band != cell &&
                        byte_size(array.element.dtype(), band) > max_interleaved_bytes &&
                        element_count(grid_of(array.shape, band)) <= max_bands;
  return is_large ? std::optional(band) : std::nullopt;
}

}  // namespace

Tensor zarr_tensor(const ZarrArray& array, const Store& store, const std::string& prefix,
                   const ZarrOptions& options) {
  const TensorType type{array.element.dtype(), array.shape};
  const TensorType chunk_type{type.dtype, array.chunk_shape};
  if (chunk_type.bytes() > checked_add(type.bytes(), 1024 * mib)) {
    fail(ErrorCode::limit_exceeded, "its chunks of {} are far larger than its shape {}",
         format_shape(chunk_type.shape), format_shape(type.shape));
  }
  const std::optional<Shape> band = large_band(array);
  ChunkReader reader{.cache = band ? options.inner_cache : options.cache};
  if (options.may_omit_chunks && array.fills_with_zero) reader.fill = zero_of(type.dtype);
  std::vector<Piece> chunks;
  for (auto at = store.lower_bound(prefix); at != store.end() && at->first.starts_with(prefix);
       ++at) {
    if (const auto start = chunk_start(array, std::string_view(at->first).substr(prefix.size()))) {
      const Shape used = inside(type.shape, *start, chunk_type.shape);
      chunks.push_back({*start, reader.chunk(chunk_type, used, at->second(), array.encoding)});
    }
  }
  const Tensor whole = chunked_tensor(type, chunk_type.shape, std::move(chunks), reader.fill);
  return array.element.values_of(band ? in_bands(whole, *band, options.cache) : whole);
}

}  // namespace tensorkeep::orbax
