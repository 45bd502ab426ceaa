#include "formats/containers/inflate_stream.hpp"

#include <libdeflate.h>
#include <lz4frame.h>
#include <zstd.h>
#include <zstd_errors.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <memory>
#include <new>
#include <optional>
#include <string>

#include "core/base/arithmetic.hpp"
#include "core/base/interruption.hpp"
#include "core/base/limits.hpp"
#include "core/base/memory.hpp"
#include "core/base/text.hpp"
#include "core/digests/crc.hpp"
#include "formats/containers/raw_inflater.hpp"

namespace tensorkeep {
namespace {

[[noreturn]] void fail_stream() { fail_damaged("its compressed data is damaged"); }

/// Turns frames into bytes, a step at a time.
class FrameDecoder {
 public:
  virtual ~FrameDecoder() = default;
  /// Takes from the front of `in`, and returns how much of `out` it has filled. A step ends where
  /// a frame does, if not before.
  virtual std::size_t step(std::string_view& in, std::span<std::byte> out) = 0;
  virtual bool is_between_frames() const = 0;
  virtual bool can_start_with(char byte) const = 0;
};

/// The size of gzip's header; empty if it goes on past `start`.
std::optional<std::size_t> gzip_header_size(std::string_view start) {
  if (start.size() < 10) return std::nullopt;
  if (!start.starts_with("\x1F\x8B\x08")) fail_stream();
  const auto byte = [&](std::size_t at) -> std::size_t {
    return static_cast<std::uint8_t>(start[at]);
  };
  constexpr unsigned has_crc = 2, has_extra = 4, has_name = 8, has_comment = 16;
  std::size_t size = 10;
  if ((byte(3) & has_extra) != 0) {
    if (start.size() < size + 2) return std::nullopt;
    size += 2 + byte(size) + 256 * byte(size + 1);
  }
  for (const unsigned text : {has_name, has_comment}) {
    if ((byte(3) & text) == 0) continue;
    size = start.find('\0', size);
    if (size++ == std::string_view::npos) return std::nullopt;
  }
  if ((byte(3) & has_crc) != 0) size += 2;
  return size <= start.size() ? std::optional(size) : std::nullopt;
}

std::optional<std::size_t> zlib_header_size(std::string_view start) {
  if (start.size() < 2) return std::nullopt;
  if ((start[0] & 0x0F) != 8 || (start[1] & 0x20) != 0) fail_stream();
  return 2;
}

/// It reads headers itself, as older releases of ISA-L lose track of a header that is split.
class DeflateDecoder final : public FrameDecoder {
 public:
  explicit DeflateDecoder(StreamCodec codec) : codec_(codec) {}

  std::size_t step(std::string_view& in, std::span<std::byte> out) override {
    if (part_ == Part::data) return read_data(in, out);
    part_ == Part::header ? read_header(in) : read_trailer(in);
    return 0;
  }
  bool is_between_frames() const override { return part_ == Part::header && held_.empty(); }
  bool can_start_with(char byte) const override {
    return codec_ == StreamCodec::gzip ? byte == '\x1F' : !has_ended_ || byte == 'x';
  }

 private:
  enum class Part : std::uint8_t { header, data, trailer };

  void read_header(std::string_view& in) {
    // Doubling keeps a long header, and many short ones, in linear time.
    const std::string_view more = in.substr(0, held_.size() + 16);
    held_ += more;
    in.remove_prefix(more.size());
    const auto size = codec_ == StreamCodec::gzip   ? gzip_header_size(held_)
                      : codec_ == StreamCodec::zlib ? zlib_header_size(held_)
                                                    : 0;
    if (!size && held_.size() > mib) fail_stream();
    if (!size || held_.empty()) return;
    const std::size_t excess = held_.size() - *size;
    in = {in.data() - excess, in.size() + excess};
    held_.clear();
    inflater_.reset();
    sum_ = codec_ == StreamCodec::zlib ? 1 : 0;
    size_ = 0;
    part_ = Part::data;
  }

  std::size_t read_data(std::string_view& in, std::span<std::byte> out) {
    const auto done = inflater_.step(in, out);
    if (!done) fail_stream();
    out = out.first(done->filled);
    size_ += static_cast<std::uint32_t>(out.size());
    if (codec_ == StreamCodec::gzip)
      sum_ = static_cast<std::uint32_t>(crc_of(Crc::crc32, out, sum_));
    if (codec_ == StreamCodec::zlib) sum_ = libdeflate_adler32(sum_, out.data(), out.size());
    if (!done->is_last) return out.size();
    held_ += done->overrun;
    part_ = Part::trailer;
    read_trailer(in);
    return out.size();
  }

  void read_trailer(std::string_view& in) {
    const std::size_t size = codec_ == StreamCodec::gzip ? 8 : codec_ == StreamCodec::zlib ? 4 : 0;
    const std::string_view more = in.substr(0, size - std::min(size, held_.size()));
    held_ += more;
    in.remove_prefix(more.size());
    if (held_.size() < size) return;
    if (codec_ == StreamCodec::zlib) std::reverse(held_.begin(), held_.begin() + 4);
    std::uint32_t stored[2] = {sum_, size_};
    std::memcpy(stored, held_.data(), size);
    if (!sums_agree(sum_, stored[0]) || !sums_agree(size_, stored[1]))
      fail_damaged("what it inflates to does not match its checksum");
    held_.erase(0, size);
    if (held_.find_first_not_of('\0') == std::string::npos) held_.clear();
    part_ = Part::header;
    has_ended_ = true;
    if (!held_.empty()) start_from_held();
  }

  /// The next frame of zlib has begun in the buffer of bits. So few bytes finish no block of it.
  void start_from_held() {
    if (codec_ != StreamCodec::zlib || held_[0] != 'x') fail_stream();
    const std::string start = std::exchange(held_, {});
    std::string_view in = start;
    read_header(in);
    std::byte unused{};
    if (!in.empty()) read_data(in, {&unused, 0});
    if (!in.empty()) fail_stream();
  }

  StreamCodec codec_;
  RawInflater inflater_;
  Part part_ = Part::header;
  bool has_ended_ = false;
  /// The start of a header or a trailer.
  std::string held_;
  std::uint32_t sum_ = 0;
  std::uint32_t size_ = 0;
};

bool starts_skippable_frame(char byte) { return (byte & 0xF0) == 0x50; }

class ZstdDecoder final : public FrameDecoder {
 public:
  ZstdDecoder() {
    if (!state_) throw std::bad_alloc();
    const auto bits = static_cast<int>(std::bit_width(get_limit(Limit::window_bytes))) - 1;
    ZSTD_DCtx_setParameter(state_.get(), ZSTD_d_windowLogMax, std::clamp(bits, 10, 31));
  }

  std::size_t step(std::string_view& in, std::span<std::byte> out) override {
    if (in.empty() && is_between_) return 0;
    ZSTD_inBuffer from{in.data(), in.size(), 0};
    ZSTD_outBuffer to{out.data(), out.size(), 0};
    const std::size_t status = ZSTD_decompressStream(state_.get(), &to, &from);
    const ZSTD_ErrorCode code = ZSTD_getErrorCode(status);
    if (code == ZSTD_error_memory_allocation) throw std::bad_alloc();
    if (code == ZSTD_error_frameParameter_windowTooLarge) {
      fail_limit(Limit::window_bytes,
                 fmt::format("inflating it takes a window of more than {} bytes of memory, as "
                             "after `zstd --long`, whose usual window has 134217728",
                             with_commas(get_limit(Limit::window_bytes))));
    }
    if (code == ZSTD_error_dictionary_wrong) {
      fail(ErrorCode::unsupported,
           "it was compressed with a dictionary. Decompress it with `zstd -d -D DICTIONARY`");
    }
    if (code != ZSTD_error_no_error) fail_stream();
    in.remove_prefix(from.pos);
    is_between_ = status == 0;
    return to.pos;
  }
  bool is_between_frames() const override { return is_between_; }
  bool can_start_with(char byte) const override {
    return byte == '\x28' || starts_skippable_frame(byte);
  }

 private:
  std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> state_{ZSTD_createDCtx(), ZSTD_freeDCtx};
  bool is_between_ = true;
};

class Lz4Decoder final : public FrameDecoder {
 public:
  Lz4Decoder() {
    LZ4F_dctx* made = nullptr;
    if (LZ4F_isError(LZ4F_createDecompressionContext(&made, LZ4F_VERSION)) != 0)
      throw std::bad_alloc();
    state_.reset(made);
  }

  std::size_t step(std::string_view& in, std::span<std::byte> out) override {
    if (in.empty() && is_between_) return 0;
    std::size_t taken = in.size();
    std::size_t filled = out.size();
    const std::size_t status =
        LZ4F_decompress(state_.get(), out.data(), &filled, in.data(), &taken, nullptr);
    if (LZ4F_isError(status) != 0) fail_stream();
    in.remove_prefix(taken);
    is_between_ = status == 0;
    return filled;
  }
  bool is_between_frames() const override { return is_between_; }
  bool can_start_with(char byte) const override {
    return byte == '\x04' || starts_skippable_frame(byte);
  }

 private:
  std::unique_ptr<LZ4F_dctx, decltype(&LZ4F_freeDecompressionContext)> state_{
      nullptr, LZ4F_freeDecompressionContext};
  bool is_between_ = true;
};

std::unique_ptr<FrameDecoder> frame_decoder(StreamCodec codec) {
  if (codec == StreamCodec::zstd) return std::make_unique<ZstdDecoder>();
  if (codec == StreamCodec::lz4) return std::make_unique<Lz4Decoder>();
  return std::make_unique<DeflateDecoder>(codec);
}

}  // namespace

void inflate_stream(StreamCodec codec, const Source& data, const Source::Visitor& visit) {
  const auto decoder = frame_decoder(codec);
  const Scratch scratch(mib);
  std::size_t filled = 0;
  bool has_begun = false;
  const auto decode = [&](std::string_view in) {
    for (bool is_full = false; !in.empty() || is_full;) {
      if (has_begun && decoder->is_between_frames()) {
        in.remove_prefix(std::min(in.size(), in.find_first_not_of('\0')));
        if (in.empty()) return;
        if (!decoder->can_start_with(in.front()))
          fail_damaged("other bytes follow the end of its compressed data");
      }
      has_begun = true;
      filled += decoder->step(in, scratch.span().subspan(filled));
      is_full = filled == scratch.span().size();
      if (!is_full) continue;
      InterruptionScope::poll();
      visit(scratch.span().first(std::exchange(filled, 0)));
    }
  };
  data.scan({0, data.size()}, [&](std::span<const std::byte> piece) {
    for (std::size_t done = 0; done < piece.size(); done += mib) {
      InterruptionScope::poll();
      decode(as_text(piece).substr(done, mib));
    }
  });
  if (!decoder->is_between_frames())
    fail_damaged("its compressed data is cut off after {} bytes", with_commas(data.size()));
  if (filled > 0) visit(scratch.span().first(filled));
}

}  // namespace tensorkeep
