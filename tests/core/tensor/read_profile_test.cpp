#include "core/tensor/read_profile.hpp"

#include "core/base/workers.hpp"
#include "support/counting_source.hpp"
#include "support/data.hpp"
#include "support/expect.hpp"
#include "tensorkeep/transform.hpp"
#include "transforms/blocks/block_tensor.hpp"
#include "transforms/views/decoded_tensor.hpp"
#include "transforms/views/packed_tensor.hpp"

namespace tensorkeep::test {
namespace {

Tensor at_depth(unsigned depth, TensorType type = {DType::f32, {4, 4}}) {
  const auto source = std::make_shared<CountingSource>(std::string(type.bytes(), '\0'), depth);
  return stored_tensor(std::move(type), source, 0);
}

Tensor stacked(const Tensor& top, const Tensor& bottom) {
  return assemble({DType::f32, {top.shape()[0] + bottom.shape()[0], 4}},
                  {{{0, 0}, top}, {{top.shape()[0], 0}, bottom}});
}

/// A subclass from before tensors listed their inputs.
struct HintingTensor final : Tensor::Impl {
  HintingTensor() : Impl({DType::f32, {4, 4}}) {}
  void read(const Box& /*box*/, std::span<std::byte> /*out*/) const override {}
  unsigned depth() const override { return 7; }
  bool prepare() const override { return false; }
};

TEST(Profile, TellsACountFromOrderAndFromANetwork) {
  EXPECT_EQ(profile_of(at_depth(16)).reads_in_flight, 16U);
  EXPECT_FALSE(profile_of(at_depth(16)).is_network);
  EXPECT_TRUE(profile_of(at_depth(1)).in_order);
  EXPECT_EQ(profile_of(at_depth(1)).reads_in_flight, 0U);
  EXPECT_TRUE(profile_of(at_depth(network_depth)).is_network);
  EXPECT_GT(profile_of(at_depth(network_depth)).request_bytes, tile_bytes);
}

TEST(Profile, PassesThroughAChainOfTransforms) {
  for (const unsigned depth : {0U, 1U, 16U, network_depth}) {
    const Tensor chain = crop(transpose(cast(at_depth(depth), DType::f16)), {{0, 0}, {2, 4}});
    EXPECT_EQ(reinterpret(chain, {DType::u8, {16}}).depth(), depth);
    const BlockType& type = block_type(BlockId::q8_0);
    EXPECT_EQ(swapped_blocks(at_depth(depth, {DType::u8, {type.bytes}}), type).depth(), depth);
  }
}

TEST(Profile, ComesFromEveryInput) {
  EXPECT_EQ(stacked(at_depth(0), at_depth(16)).depth(), 16U);
  EXPECT_EQ(stacked(at_depth(16), at_depth(1)).depth(), 1U);
  const Scaling remote_scales{at_depth(network_depth), {1, 1}};
  EXPECT_TRUE(
      profile_of(packed_tensor({DType::f32, {4, 4}}, {at_depth(0)}, remote_scales)).is_network);
}

TEST(Profile, VisitsASharedInputOnce) {
  Tensor doubled = at_depth(16);
  for (int level = 0; level < 50; ++level) doubled = stacked(doubled, doubled);
  EXPECT_EQ(doubled.depth(), 16U);
}

TEST(Profile, TakesTheHintsOfASubclassThatListsNoInputs) {
  const Tensor half = cast(Tensor(std::make_shared<HintingTensor>()), DType::f16);
  EXPECT_EQ(half.depth(), 7U);
  EXPECT_FALSE(half.prepare());
}

TEST(Preparing, ReachesASoleInputButNotEveryPiece) {
  int decodes = 0;
  const auto compressed = [&] {
    return filled_tensor({DType::f32, {4, 4}}, make_decode_cache(), [&](auto) { ++decodes; });
  };
  stacked(compressed(), compressed()).prepare();
  EXPECT_EQ(decodes, 0);
  reinterpret(cast(compressed(), DType::f16), {DType::u8, {32}}).prepare();
  EXPECT_EQ(decodes, 1);
}

}  // namespace
}  // namespace tensorkeep::test
