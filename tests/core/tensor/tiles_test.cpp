#include "core/tensor/tiles.hpp"

#include <random>

#include "core/base/arithmetic.hpp"
#include "support/expect.hpp"

namespace tensorkeep::test {
namespace {

/// It is never read.
class Vast final : public Source {
  std::string name() const override { return ""; }
  std::uint64_t size() const override { return std::uint64_t{1} << 50U; }
  void read(std::span<const ReadRequest> /*requests*/) const override { std::abort(); }
};

Placement placed_at(std::uint64_t offset, std::uint64_t size) {
  return {stored_tensor({DType::u8, {size}}, std::make_shared<Vast>(), 0), {}, offset};
}

TEST(TaperingTiles, TheyStartLongAndEndShortWithAsManyForEachThread) {
  constexpr unsigned threads = 10;
  const Placement all = placed_at(0, 8'000'000'000);
  TileQueue queue({&all, 1}, all.tensor.bytes(), threads);
  std::vector<std::uint64_t> sizes;
  while (const auto tile = queue.next()) sizes.push_back(tile->range.size);
  EXPECT_TRUE(std::ranges::is_sorted(sizes, std::greater()));
  EXPECT_EQ(sizes.size() % threads, 0);
  EXPECT_EQ(sizes.front(), 256 * mib);
  EXPECT_LE(sizes[sizes.size() - threads], 64 * mib);
}

TEST(TaperingTiles, EachPlacedByteIsInOneTileWhateverTheGaps) {
  std::mt19937_64 random(1);
  for (int round = 0; round < 200; ++round) {
    std::vector<Placement> placements;
    std::uint64_t end = 0;
    std::uint64_t total = 0;
    for (std::uint64_t count = 1 + random() % 30; count > 0; --count) {
      const std::uint64_t size = 1 + random() % (std::uint64_t{1} << random() % 32);
      end += random() % 2 * (random() % (300 * mib));
      placements.push_back(placed_at(end, size));
      end += size;
      total += size;
    }
    TileQueue queue(placements, total, 1 + random() % 32);
    std::uint64_t covered = 0;
    std::uint64_t position = 0;
    while (const auto tile = queue.next()) {
      ASSERT_GE(tile->range.offset, std::exchange(position, tile->range.exclusive_end()));
      for (const Placement& each : tile->placements) {
        covered += std::min(position, each.offset + each.tensor.bytes()) -
                   std::max(tile->range.offset, each.offset);
      }
    }
    ASSERT_EQ(covered, total) << round;
  }
}

}  // namespace
}  // namespace tensorkeep::test
