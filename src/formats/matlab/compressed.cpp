#include "formats/matlab/compressed.hpp"

#include <algorithm>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "formats/containers/decompress.hpp"
#include "formats/containers/window.hpp"
#include "formats/containers/zip_member.hpp"
#include "formats/matlab/elements.hpp"

namespace tensorkeep::matlab {
namespace {

constexpr std::uint64_t zlib_header_bytes = 2;
/// Less than this can be in memory beside a variable of any size.
constexpr std::uint64_t large_bytes = 32 * mib;

SourcePtr streamed(const SourcePtr& stream, std::uint64_t size) {
  const Range deflated{zlib_header_bytes, stream->size() - zlib_header_bytes};
  return deflated_member(window(stream, deflated, stream->name()), size, 0,
                         std::make_shared<SpillFile>());
}

/// Reads the stream into the end of the memory that it fills, which halves what weights need.
/// Empty if the result fails its checksum, as it does if the output overtakes the input.
std::optional<Bytes> inflate_in_place(const Source& stream, std::uint64_t size) {
  const Buffer memory = allocate(std::max(size, stream.size()) + size / 64 + mib);
  const auto input = memory.span.last(stream.size());
  stream.read_at(0, input);
  try {
    decompress(Codec::zlib, input, memory.span.first(size));
  } catch (const Error&) {
    return std::nullopt;
  }
  return Bytes{memory.span.first(size), memory.owner};
}

Bytes inflate_whole(const Source& stream, std::uint64_t size) {
  if (stream.size() >= large_bytes) {
    if (auto bytes = inflate_in_place(stream, size)) return std::move(*bytes);
  }
  const Buffer input = allocate(stream.size());
  stream.read_at(0, input.span);
  Buffer output = allocate(size);
  decompress(Codec::zlib, input.span, output.span);
  return Bytes::of(std::move(output));
}

}  // namespace

Compressed::Compressed(const SourcePtr& file, Range stream, std::endian byte_order)
    : stream_(window(file, stream, file->name())), size_(tag_bytes) {
  if (stream.size < tag_bytes) fail_damaged("its compressed data is too short");
  // Only the tag inside tells the size. The byte after it keeps that read from being the last.
  const std::string tag = peek(*streamed(stream_, tag_bytes + 1), 0, tag_bytes);
  size_ += Cursor(memory_source(Bytes::of(tag)), 4).read<std::uint32_t>(byte_order);
  if (size_ / largest_ratio > stream.size) {
    fail_damaged("{} compressed bytes cannot hold {}", with_commas(stream.size),
                 with_commas(size_));
  }
}

SourcePtr Compressed::start() const { return streamed(stream_, size_); }

SourcePtr Compressed::inflate() const {
  return with_file(stream_->name(),
                   [&] { return memory_source(inflate_whole(*stream_, size_), stream_->name()); });
}

void Handover::keep(std::shared_ptr<const Compressed> variable, SourcePtr inflated) {
  const std::scoped_lock lock(mutex_);
  if (inflated_ && inflated_->size() > inflated->size()) return;
  variable_ = std::move(variable);
  inflated_ = std::move(inflated);
}

SourcePtr Handover::take_or_inflate(const Compressed& variable) {
  {
    const std::scoped_lock lock(mutex_);
    if (inflated_ && variable_.get() == &variable) return std::exchange(inflated_, nullptr);
    if (variable.size() >= large_bytes) inflated_.reset();
  }
  return variable.inflate();
}

}  // namespace tensorkeep::matlab
