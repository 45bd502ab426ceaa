#include "formats/to_torch/crc_filler.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

namespace tensorkeep::to_torch {
namespace {

class CountingOutput final : public Output {
 public:
  WriteHints prepare(std::uint64_t /*size*/) override { return {}; }
  void write(std::uint64_t offset, std::span<const std::byte> piece) override {
    std::ranges::copy(piece, &bytes.at(offset));
    written += piece.size();
  }
  void commit() override {}

  std::array<std::byte, 50> bytes{};
  std::size_t written = 0;
};

TEST(CrcFiller, TilesInAnyOrderGiveTheSameFile) {
  constexpr std::size_t tile = 10;
  const std::vector<Range> records = {{2, 16}, {24, 0}, {28, 9}};
  // The first slot lies in two tiles.
  const std::vector<CrcSlot> slots = {{18, 0}, {24, 1}, {37, 2}, {42, 0}, {46, 2}};
  std::array<std::byte, 50> given{};
  for (std::size_t at = 0; at < given.size(); ++at) given[at] = static_cast<std::byte>(at * 7);
  std::array<std::byte, 50> expected = given;
  for (const CrcSlot& slot : slots) {
    const Range record = records[slot.record];
    const auto crc = crc_of(Crc::crc32, std::span(given).subspan(record.offset, record.size));
    std::memcpy(&expected.at(slot.offset), &crc, 4);
  }

  std::array<std::size_t, 5> order{};
  std::iota(order.begin(), order.end(), 0);
  do {
    CountingOutput output;
    CrcFiller filler(records, slots, output);
    for (const std::size_t index : order)
      filler.write(index * tile, std::span(given).subspan(index * tile, tile));
    filler.check_finished();
    EXPECT_EQ(output.bytes, expected);
    EXPECT_EQ(output.written, expected.size());
  } while (std::ranges::next_permutation(order).found);
}

}  // namespace
}  // namespace tensorkeep::to_torch
