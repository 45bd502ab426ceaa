#include "formats/containers/inflate_stream.hpp"

#include <zlib.h>

#include <string>
#include <utility>

#include "core/base/text.hpp"
#include "support/data.hpp"
#include "support/expect.hpp"

namespace tensorkeep::test {
namespace {

/// Shows its bytes in pieces of one size, so that a piece ends in every header and trailer.
class ChoppedSource final : public Source {
 public:
  ChoppedSource(std::string bytes, std::size_t step) : bytes_(std::move(bytes)), step_(step) {}

  std::string name() const override { return {}; }
  std::uint64_t size() const override { return bytes_.size(); }
  void read(std::span<const ReadRequest> /*requests*/) const override { FAIL(); }
  void scan(Range range, const Visitor& visit) const override {
    const std::string_view all = std::string_view(bytes_).substr(range.offset, range.size);
    for (std::size_t at = 0; at < all.size(); at += step_)
      visit(std::as_bytes(std::span(all.substr(at, step_))));
  }

 private:
  std::string bytes_;
  std::size_t step_;
};

std::string frame_of(StreamCodec codec, std::string bytes, int level) {
  z_stream stream{};
  const int bits = codec == StreamCodec::gzip ? 31 : codec == StreamCodec::zlib ? 15 : -15;
  deflateInit2(&stream, level, Z_DEFLATED, bits, 8, Z_DEFAULT_STRATEGY);
  std::string frame(deflateBound(&stream, static_cast<uInt>(bytes.size())) + 64, '\0');
  stream.next_in = reinterpret_cast<Bytef*>(bytes.data());
  stream.avail_in = static_cast<uInt>(bytes.size());
  stream.next_out = reinterpret_cast<Bytef*>(frame.data());
  stream.avail_out = static_cast<uInt>(frame.size());
  deflate(&stream, Z_FINISH);
  frame.resize(stream.total_out);
  deflateEnd(&stream);
  return frame;
}

std::string inflated_in_steps(StreamCodec codec, std::string frames, std::size_t step) {
  std::string all;
  inflate_stream(codec, ChoppedSource(std::move(frames), step),
                 [&](std::span<const std::byte> piece) { all += as_text(piece); });
  return all;
}

std::string compressible_bytes(std::size_t size) {
  std::string bytes = random_bytes(size);
  for (char& each : bytes) each &= 0x0F;
  return bytes;
}

TEST(InflateStream, GivesTheSameBytesWhereverThePiecesEnd) {
  for (const StreamCodec codec : {StreamCodec::gzip, StreamCodec::zlib}) {
    std::string frames;
    std::string wanted;
    for (const int level : {0, 1, 9}) {
      for (const std::size_t size : {0, 1, 2, 3, 5, 8, 700, 0, 70'000}) {
        frames += frame_of(codec, compressible_bytes(size), level);
        wanted += compressible_bytes(size);
      }
    }
    for (const std::size_t step : {1, 2, 3, 7, 64, 1000, 1'000'000})
      EXPECT_TRUE(same_bytes(inflated_in_steps(codec, frames, step), wanted)) << step;
  }
}

TEST(InflateStream, MayEndJustWhereItsBufferIsFull) {
  constexpr std::size_t buffer_bytes = std::size_t{1} << 20U;
  for (const StreamCodec codec : {StreamCodec::deflate, StreamCodec::gzip, StreamCodec::zlib}) {
    for (const std::size_t size : {buffer_bytes - 1, buffer_bytes, 2 * buffer_bytes + 1}) {
      const std::string wanted(size, 'a');
      EXPECT_TRUE(same_bytes(inflated_in_steps(codec, frame_of(codec, wanted, 6), 4096), wanted));
    }
  }
}

TEST(InflateStream, NoticesEveryCut) {
  for (const StreamCodec codec : {StreamCodec::deflate, StreamCodec::gzip, StreamCodec::zlib}) {
    const std::string frame = frame_of(codec, compressible_bytes(300), 6);
    for (std::size_t size = 1; size < frame.size(); ++size)
      EXPECT_ERROR(corrupt, inflated_in_steps(codec, frame.substr(0, size), 64));
  }
}

}  // namespace
}  // namespace tensorkeep::test
