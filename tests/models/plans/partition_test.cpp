#include "tensorkeep/partition.hpp"

#include <numeric>

#include "models/plans/cuts.hpp"
#include "support/data.hpp"
#include "support/expect.hpp"
#include "support/files.hpp"
#include "tensorkeep/ranks.hpp"
#include "tensorkeep/safetensors.hpp"
#include "tensorkeep/transform.hpp"

namespace tensorkeep::test {
namespace {

TEST(LoadRank, GivesARanksValuesInTheWantedDtype) {
  const TempFolder folder;
  const std::vector<float> values{0, 1, 2, 3, 4, 5, 6, 7};
  Checkpoint model;
  model.tensors.add("w", borrow<float>({2, 4}, values));
  save(model, folder / "m.safetensors");
  const Checkpoint share =
      load_rank(folder / "m.safetensors", parse_plan(R"({"w": 1})"), {1, 2}, {.dtype = DType::f64});
  EXPECT_EQ(share.tensors.at("w").values<double>(), (std::vector<double>{2, 3, 6, 7}));
}

/// By trying every way to cut.
std::uint64_t best_largest_stage(std::span<const std::uint64_t> layers,
                                 std::span<const std::uint64_t> fixed) {
  if (fixed.size() == 1) return std::accumulate(layers.begin(), layers.end(), fixed[0]);
  std::uint64_t best = ~std::uint64_t{0};
  for (std::size_t taken = 1; taken + fixed.size() - 1 <= layers.size(); ++taken) {
    best = std::min(best, std::max(best_largest_stage(layers.first(taken), fixed.first(1)),
                                   best_largest_stage(layers.subspan(taken), fixed.subspan(1))));
  }
  return best;
}

TEST(BalanceStages, MakesTheLargestStageAsSmallAsItCanBe) {
  Random random(3);
  for (int round = 0; round < 500; ++round) {
    std::vector<std::uint64_t> bytes(random.between(1, 4), random.between(0, 5));
    std::vector<std::uint64_t> layers(random.between(bytes.size(), 9));
    for (std::uint64_t& each : layers) each = random.between(0, 20);
    bytes.front() += random.between(0, 40);
    bytes.back() += random.between(0, 40);
    const std::uint64_t best = best_largest_stage(layers, bytes);
    const std::vector<unsigned> stages = balance_stages(layers, bytes);
    ASSERT_EQ(stages.size(), layers.size());
    for (std::size_t layer = 0; layer < layers.size(); ++layer)
      bytes[stages[layer]] += layers[layer];
    EXPECT_EQ(std::ranges::max(bytes), best);
  }
}

TEST(Assemble, RefusesGapsOverlapsAndPiecesOutside) {
  const Tensor pair = byte_tensor("ab");
  const auto joined = [&](std::uint64_t size, std::uint64_t second) {
    return assemble({DType::u8, {size}}, {{{0}, pair}, {{second}, pair}});
  };
  EXPECT_EQ(contents(joined(4, 2)), "abab");
  EXPECT_EQ(contents(joined(2, 0)), "ab");
  EXPECT_TRUE(mentions(error_of([&] { joined(5, 3); }), "4 of its 5 values"));
  EXPECT_TRUE(mentions(error_of([&] { joined(4, 1); }), "overlap"));
  EXPECT_TRUE(mentions(error_of([&] { joined(4, 3); }), "does not fit"));
}

}  // namespace
}  // namespace tensorkeep::test
