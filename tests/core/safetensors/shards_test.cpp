#include "tensorkeep/shards.hpp"

#include <algorithm>
#include <optional>

#include "support/data.hpp"
#include "support/expect.hpp"
#include "support/faults.hpp"
#include "support/files.hpp"
#include "tensorkeep/open.hpp"
#include "tensorkeep/threads.hpp"

namespace tensorkeep::test {
namespace {

constexpr std::size_t tensor_bytes = 100;

Checkpoint model(std::uint64_t seed) {
  Checkpoint checkpoint;
  for (const char* name : {"a", "b", "c", "d", "e", "f"}) {
    checkpoint.tensors.add(name, byte_tensor(random_bytes(tensor_bytes, seed + *name)));
  }
  return checkpoint;
}

void save_as(std::size_t shards, const Checkpoint& checkpoint, const TempFolder& folder,
             const char* stem = "model") {
  save_sharded(checkpoint, folder.path(),
               {.max_shard_bytes = 6 / shards * tensor_bytes, .stem = stem});
}

std::string stored(const TempFolder& folder) { return contents(tensorkeep::open(folder.path())); }

/// Calls `before` ahead of each call that changes a name. That may fail the call instead.
void on_each_change(Faults& faults, const std::function<bool()>& before) {
  const auto guarded = [before](auto real) {
    return [=](auto... arguments) { return before() ? real(arguments...) : failure(EIO); };
  };
  faults.link = guarded(faults.real.link);
  faults.rename = guarded(faults.real.rename);
  faults.unlink = guarded(faults.real.unlink);
  faults.fsync = guarded(faults.real.fsync);
}

class Replacement
    : public testing::TestWithParam<std::tuple<std::size_t, std::size_t, const char*>> {
 protected:
  void SetUp() override { save_as(std::get<0>(GetParam()), old_, folder_, stem()); }
  void replace() const { save_as(std::get<1>(GetParam()), new_, folder_, stem()); }
  static const char* stem() { return std::get<2>(GetParam()); }
  /// As Transformers and Diffusers choose: the single file, or else the index.
  std::string stored(const TempFolder& folder) const {
    if (std::string_view(stem()) == "model") return test::stored(folder);
    const std::filesystem::path single = folder / (stem() + std::string(".safetensors"));
    return contents(
        tensorkeep::open(exists(single) ? single.string() : single.string() + ".index.json"));
  }
  bool is_whole() const {
    const std::string found = stored(folder_);
    return found == contents(old_) || found == contents(new_);
  }
  void expect_only_the_new_files() const {
    const TempFolder fresh;
    save_as(std::get<1>(GetParam()), new_, fresh, stem());
    EXPECT_EQ(folder_.names(), fresh.names());
    EXPECT_EQ(stored(folder_), contents(new_));
  }

  TempFolder folder_;
  Checkpoint old_ = model(100);
  Checkpoint new_ = model(200);
};

TEST_P(Replacement, TheFolderIsWholeBeforeEveryStep) {
  int steps = 0;
  Faults faults;
  on_each_change(faults, [&] {
    EXPECT_TRUE(is_whole()) << "before step " << steps;
    return ++steps > 0;
  });
  replace();
  EXPECT_GT(steps, 3);
  expect_only_the_new_files();
}

TEST_P(Replacement, AFailureAtAnyStepLeavesAWholeModel) {
  for (int failing = 0, steps = 1; failing < steps; ++failing) {
    SetUp();
    bool succeeded = true;
    {
      steps = 0;
      Faults faults;
      on_each_change(faults, [&] { return steps++ != failing; });
      try {
        replace();
      } catch (const Error&) {
        succeeded = false;
      }
    }
    ASSERT_TRUE(succeeded ? stored(folder_) == contents(new_) : is_whole()) << "step " << failing;
    steps = std::max(steps, succeeded ? 0 : failing + 2);
  }
  replace();
  expect_only_the_new_files();
}

TEST_P(Replacement, WorksWithoutHardLinks) {
  Faults faults;
  faults.link = always_fail(EPERM);
  faults.refuse_open_flag(unnamed_flag, EOPNOTSUPP);
  replace();
  EXPECT_EQ(stored(folder_), contents(new_));
  const std::size_t shards = std::get<1>(GetParam());
  EXPECT_EQ(folder_.names().size(), shards == 1 ? 1 : shards + 1);
}

INSTANTIATE_TEST_SUITE_P(Shards, Replacement,
                         testing::Combine(testing::Values(1, 2, 3), testing::Values(1, 2, 3),
                                          testing::Values("model", "diffusion_pytorch_model")));

TEST(Shards, ASaveBetweenOpeningTwoShardsDoesNotMixThem) {
  const TempFolder folder;
  save_as(2, model(100), folder);
  set_num_threads(1);
  bool replaced = false;
  Faults faults;
  faults.open = [&](NativePath path, int flags, mode_t mode) {
    const bool is_second =
        std::filesystem::path(path).string().ends_with("00002-of-00002.safetensors");
    if (is_second && !std::exchange(replaced, true)) save_as(2, model(200), folder);
    return faults.real.open(path, flags, mode);
  };
  const std::string found = stored(folder);
  set_num_threads(0);
  EXPECT_TRUE(replaced);
  EXPECT_EQ(found, contents(model(200)));
}

TEST(Shards, LargeShardsAreWrittenInParallelAndReadBack) {
  const TempFolder folder;
  const Checkpoint checkpoint = sample_checkpoint(40 << 20);
  const Stats stats = save_sharded(checkpoint, folder / "a/b",
                                   {.max_shard_bytes = 12 << 20, .transfer = {.threads = 3}});
  EXPECT_EQ(stats.threads, 3);
  const Model opened = open_model(folder / "a/b");
  EXPECT_GE(opened.files.size(), 3);
  EXPECT_TRUE(same_bytes(contents(opened.checkpoint), contents(checkpoint)));
}

TEST(Shards, AFailedFirstSaveLeavesNoFolder) {
  const TempFolder folder;
  Faults faults;
  faults.pwrite = always_fail(ENOSPC);
  EXPECT_ERROR(io, save_sharded(model(1), folder / "a/b/", {.max_shard_bytes = 200}));
  EXPECT_TRUE(folder.names().empty());
}

TEST(Shards, ASaveTouchesOnlyTheFilesOfItsStem) {
  const TempFolder folder;
  std::vector<std::string> others{
      "model-00001-of-00002.fp16.safetensors", "model-settings12-00001-of-00002.safetensors",
      "model.fp16-00001-of-00002.safetensors", "model.fp16.safetensors"};
  for (const std::string& name : others) folder.write(name, "other");
  save_as(3, model(1), folder, "v1.5");
  save_as(2, model(2), folder, "v1.5");
  for (const std::size_t shards : {3, 3, 2, 1}) save_as(shards, model(3), folder);
  others.insert(others.end(), {"model.safetensors", "v1.5-00001-of-00002.safetensors",
                               "v1.5-00002-of-00002.safetensors", "v1.5.safetensors.index.json"});
  EXPECT_EQ(folder.names(), others);
  EXPECT_EQ(contents(tensorkeep::open(folder / others.back())), contents(model(2)));
}

TEST(Shards, AStemMustBeTheStartOfAVisibleName) {
  const TempFolder folder;
  for (const char* stem : {"", "a/b", "..", ".hidden"})
    EXPECT_ERROR(invalid_argument, save_sharded(model(1), folder / "out", {.stem = stem})) << stem;
  EXPECT_TRUE(folder.names().empty());
}

TEST(Shards, AFolderWithACheckpointInPiecesIsRefused) {
  for (const char* name : {"tensorkeep.pieces.json", ".metadata"}) {
    const TempFolder folder;
    folder.write(name, "{}");
    for (const std::size_t shards : {1, 2})
      EXPECT_TRUE(mentions(error_of([&] { save_as(shards, model(1), folder); }), name));
    EXPECT_EQ(folder.names(), std::vector<std::string>{name});
  }
  const TempFolder workspace;
  workspace.write(".metadata/version.ini", "");
  save_as(2, model(1), workspace);
  EXPECT_EQ(stored(workspace), contents(model(1)));
}

TEST(Shards, SizesAreReadAsPeopleWriteThem) {
  EXPECT_EQ(parse_size("5GB"), 5'000'000'000);
  EXPECT_EQ(parse_size(" 1.5 GiB "), 3U << 29U);
  EXPECT_EQ(parse_size("500m"), 500'000'000);
  EXPECT_EQ(parse_size("1024"), 1024);
  for (const char* text : {"", "GB", "0", "-1GB", "1,5GB", "5XB", "5GBB", "nan", "inf", "1e30"}) {
    EXPECT_ERROR(invalid_argument, parse_size(text)) << text;
  }
}

}  // namespace
}  // namespace tensorkeep::test
