#include <array>

#include "support/data.hpp"
#include "support/expect.hpp"
#include "support/files.hpp"
#include "tensorkeep/tensorkeep.h"
#include "tensorkeep/tensorkeep.hpp"

namespace tensorkeep::test {
namespace {

using Floats = std::vector<float>;

class CoreAlone : public testing::Test {
 protected:
  CoreAlone() {
    model.tensors.add("a", borrow<float>({3, 2}, values));
    model.tensors.add("b", borrow<float>({6}, values));
  }

  const Floats values{0, 1, 2, 3, 4, 1 + 0x1p-10F};
  Checkpoint model{.metadata = Metadata{{"format", "pt"}, {"modelspec.hash_sha256", "0x1"}}};
  const TempFolder folder;
};

TEST_F(CoreAlone, OpensAFileAnIndexAndAFolder) {
  save(model, folder / "one.safetensors");
  save_sharded(model, folder / "shards", {.max_shard_bytes = 24});
  save_sharded(model, folder / "other", {.max_shard_bytes = 24, .stem = "unet"});
  for (const char* name :
       {"one.safetensors", ".", "shards", "other", "shards/model.safetensors.index.json"}) {
    const Checkpoint found = open(folder / name);
    EXPECT_EQ(contents(found), contents(model)) << name;
    EXPECT_EQ(found.metadata, model.metadata) << name;
  }
  EXPECT_EQ(open_model(folder / "shards").files.size(), 2U);
}

TEST_F(CoreAlone, NeverGuessesAmongTheFilesOfAFolder) {
  EXPECT_ERROR(not_found, open(folder.path()));
  save(model, folder / "model-00001-of-00002.safetensors");
  EXPECT_ERROR(not_found, open(folder.path()));
  save(model, folder / "model.fp16.safetensors");
  save(model, folder / "consolidated.safetensors");
  EXPECT_TRUE(mentions(error_of([&] { open(folder.path()); }), "several models"));
  save(model, folder / "model.safetensors");
  EXPECT_EQ(open_model(folder.path()).files.at(0).name, folder / "model.safetensors");
}

TEST_F(CoreAlone, NamesAMissingShardAndFindsADamagedOne) {
  save_sharded(model, folder.path(), {.max_shard_bytes = 24, .checksum = true});
  constexpr const char* shard = "model-00002-of-00002.safetensors";
  std::string bytes = read_file(folder / shard);
  bytes.back() ^= 1;
  folder.write(shard, bytes);
  EXPECT_ERROR(corrupt, load(open(folder.path(), {.verify = Verify::always})));
  std::filesystem::remove(folder / shard);
  EXPECT_TRUE(mentions(error_of([&] { open(folder.path()); }), shard));
}

TEST_F(CoreAlone, SaysWhichOptionItLacks) {
  save(model, folder / "model.safetensors");
  for (const OpenOptions& options :
       {OpenOptions{.format = "torch"}, OpenOptions{.dequantize = true},
        OpenOptions{.variant = "fp16"}, OpenOptions{.adapters = {{"lora"}}}})
    EXPECT_TRUE(mentions(error_of([&] { open(folder.path(), options); }), "TENSORKEEP_FORMATS"));
  EXPECT_TRUE(mentions(error_of([&] { open("s3://bucket/model"); }), "TENSORKEEP_STORES"));
  folder.write("tensorkeep.pieces.json", "{}");
  EXPECT_ERROR(unsupported, open(folder.path()));
}

TEST_F(CoreAlone, ACastReportsTheMetadataThatItMakesUntrue) {
  const Checkpoint half = cast(model, DType::bf16);
  EXPECT_EQ(cast(half.tensors.at("b"), DType::f32).values<float>(), (Floats{0, 1, 2, 3, 4, 1}));
  EXPECT_EQ(half.metadata, (Metadata{{"format", "pt"}}));
  ASSERT_EQ(half.skipped.size(), 1U);
  EXPECT_EQ(half.skipped[0].name, "modelspec.hash_sha256");
  EXPECT_EQ(cast(model, DType::f32).metadata, model.metadata);
}

TEST_F(CoreAlone, ACastDoesNotRoundWhatMayBeScales) {
  model.tensors.add("codes", byte_tensor("123"));
  EXPECT_EQ(error_of([&] { cast(model, DType::bf16); }).tensor(), "codes");
  const Checkpoint chosen =
      cast(model, DType::bf16, [](const auto& entry) { return entry.name == "a"; });
  EXPECT_EQ(chosen.tensors.at("a").dtype(), DType::bf16);
  EXPECT_EQ(chosen.tensors.at("b").dtype(), DType::f32);
}

TEST_F(CoreAlone, ACastKnowsScalesWhoseCodesAreInAnotherShard) {
  model.tensors.add("up.weight_scale_inv", model.tensors.at("b"));
  EXPECT_ERROR(unsupported, cast(model, DType::bf16));
}

TEST_F(CoreAlone, SaysThatItLeavesTheStructureOfASavedStateUnread) {
  model.metadata = Metadata{{"tensorkeep.state", "{}"}};
  save(model, folder / "state");
  EXPECT_EQ(open(folder / "state").skipped.at(0).name, "tensorkeep.state");
}

TEST_F(CoreAlone, ServesC) {
  save_sharded(model, folder.path(), {.max_shard_bytes = 24});
  tensorkeep_checkpoint* opened = nullptr;
  tensorkeep_tensor* stored = nullptr;
  tensorkeep_tensor* wide = nullptr;
  std::array<double, 6> out{};
  ASSERT_EQ(tensorkeep_open(folder.path().string().c_str(), &opened), TENSORKEEP_OK);
  EXPECT_EQ(tensorkeep_checkpoint_find(opened, "b", &stored), TENSORKEEP_OK);
  EXPECT_EQ(tensorkeep_tensor_cast(stored, "F64", &wide), TENSORKEEP_OK);
  EXPECT_EQ(tensorkeep_tensor_read(wide, out.data(), sizeof out, nullptr), TENSORKEEP_OK);
  EXPECT_TRUE(std::ranges::equal(out, values));
  tensorkeep_tensor_free(wide);
  tensorkeep_tensor_free(stored);
  tensorkeep_checkpoint_free(opened);
}

}  // namespace
}  // namespace tensorkeep::test
