#include "containers/sha1.hpp"

#include <fmt/format.h>

#include <array>
#include <bit>
#include <cstring>
#include <mutex>
#include <utility>

#include "base/fail.hpp"
#include "base/text.hpp"

namespace tensorkeep {
namespace {

// The constants and the rounds are those of FIPS 180-4, section 6.1.
using State = std::array<std::uint32_t, 5>;
constexpr State first_state{0x67452301, 0xEFCDAB89, 0x98BADCFE, 0x10325476, 0xC3D2E1F0};
constexpr std::size_t block_bytes = 64;

std::uint32_t mix(std::size_t round, std::uint32_t b, std::uint32_t c, std::uint32_t d) {
  if (round < 20) return ((b & c) ^ (~b & d)) + 0x5A827999;
  if (round < 40) return (b ^ c ^ d) + 0x6ED9EBA1;
  if (round < 60) return ((b & c) ^ (b & d) ^ (c & d)) + 0x8F1BBCDC;
  return (b ^ c ^ d) + 0xCA62C1D6;
}

void add_block(State& state, const char* block) {
  std::array<std::uint32_t, 16> words{};
  std::memcpy(words.data(), block, block_bytes);
  auto [a, b, c, d, e] = state;
#pragma GCC unroll 80
  for (std::size_t round = 0; round < 80; ++round) {
    const auto before = [&](std::size_t steps) { return words[(round - steps) % 16]; };
    std::uint32_t& word = words[round % 16];
    word = round < 16 ? __builtin_bswap32(word)
                      : std::rotl(before(3) ^ before(8) ^ before(14) ^ word, 1);
    const std::uint32_t next = std::rotl(a, 5) + mix(round, b, c, d) + e + word;
    e = d;
    d = c;
    c = std::rotl(b, 30);
    b = a;
    a = next;
  }
  state = {state[0] + a, state[1] + b, state[2] + c, state[3] + d, state[4] + e};
}

/// Returns what is left after the last whole block.
std::string_view add_blocks(State& state, std::string_view bytes) {
  for (; bytes.size() >= block_bytes; bytes.remove_prefix(block_bytes))
    add_block(state, &bytes.front());
  return bytes;
}

std::string sha1_of(const Source& source) {
  State state = first_state;
  std::string rest;
  source.scan({0, source.size()},
              [&](std::span<const std::byte> piece) { rest = add_blocks(state, as_text(piece)); });
  rest += '\x80';
  while (rest.size() % block_bytes != block_bytes - 8) rest += '\0';
  for (unsigned byte = 8; byte-- > 0;) rest += static_cast<char>(source.size() * 8 >> 8 * byte);
  add_blocks(state, rest);
  return fmt::format("{:08x}", fmt::join(state, ""));
}

class CheckedSource final : public Source {
 public:
  CheckedSource(std::shared_ptr<const Source> source, std::string digest)
      : source_(std::move(source)), promised_(std::move(digest)) {}

  std::string name() const override { return source_->name(); }
  std::uint64_t size() const override { return source_->size(); }
  void read(std::span<const ReadRequest> requests) const override { checked().read(requests); }
  void scan(Range range, const Visitor& visit) const override { checked().scan(range, visit); }
  ReadHints hints() const override { return source_->hints(); }
  unsigned depth(Range range) const override { return source_->depth(range); }

 private:
  const Source& checked() const {
    const std::scoped_lock lock(mutex_);
    if (found_.empty()) found_ = sha1_of(*source_);
    if (found_ == promised_) return *source_;
    throw make_error(ErrorCode::corrupt, "its SHA-1 is {}, and should be {}. Download it again",
                     quote(found_), quote(promised_))
        .in_file(name());
  }

  std::shared_ptr<const Source> source_;
  std::string promised_;
  mutable std::mutex mutex_;
  mutable std::string found_;
};

}  // namespace

std::shared_ptr<const Source> with_sha1(std::shared_ptr<const Source> source, std::string digest) {
  return std::make_shared<CheckedSource>(std::move(source), std::move(digest));
}

}  // namespace tensorkeep
