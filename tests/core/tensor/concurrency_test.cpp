#include <sys/resource.h>

#include <thread>

#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "support/data.hpp"
#include "support/expect.hpp"
#include "support/files.hpp"
#include "tensorkeep/tensorkeep.hpp"

namespace tensorkeep::test {
namespace {

void on_threads(unsigned count, const std::function<void(unsigned)>& work) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (unsigned number = 0; number < count; ++number) threads.emplace_back(work, number);
}

TEST(Concurrency, SixteenThreadsShareOneHandle) {
  const TempFolder folder;
  const Checkpoint model = sample_checkpoint(5 * mib);
  save(model, folder / "a", {.durable = false, .checksum = true});
  const Checkpoint opened = open(folder / "a", {.verify = Verify::always});
  on_threads(16, [&](unsigned number) {
    if (number % 4 == 0) {
      EXPECT_TRUE(same_bytes(as_text(load(opened).back().span),
                             contents(model.tensors[model.tensors.size() - 1].tensor)));
    }
    for (const auto& [name, tensor] : model.tensors) {
      const Box part{{tensor.bytes() * number / 16}, {tensor.bytes() / 16}};
      EXPECT_TRUE(
          same_bytes(contents(crop(opened.tensors.at(name), part)), contents(crop(tensor, part))));
    }
  });
}

TEST(Concurrency, TheHandleMayGoDuringARead) {
  const TempFolder folder;
  const Checkpoint model = sample_checkpoint(mib);
  save(model, folder / "a", {.durable = false});
  std::optional opened = open(folder / "a");
  const std::jthread reader([&model, copy = *opened] {
    for (int turn = 0; turn < 5; ++turn) EXPECT_TRUE(same_bytes(contents(copy), contents(model)));
  });
  opened.reset();
}

TEST(Concurrency, WritersToOnePathNeverMix) {
  const TempFolder folder;
  on_threads(4, [&](unsigned number) {
    Checkpoint model;
    model.tensors.add("a", byte_tensor(std::string(5 * mib, static_cast<char>(number))));
    for (int turn = 0; turn < 3; ++turn) {
      save(model, folder / "a", {.durable = false});
      const std::string found = contents(open(folder / "a"));
      EXPECT_TRUE(same_bytes(found, std::string(5 * mib, found[0])));
    }
  });
  EXPECT_EQ(folder.names(), std::vector<std::string>{"a"});
}

class ConcurrencyWithFewDescriptors : public testing::Test {
 protected:
  void SetUp() override {
    ::getrlimit(RLIMIT_NOFILE, &usual_);
    const rlimit few{256, usual_.rlim_max};
    ASSERT_EQ(::setrlimit(RLIMIT_NOFILE, &few), 0);
  }
  void TearDown() override { ::setrlimit(RLIMIT_NOFILE, &usual_); }

  static Checkpoint model_of(char value) {
    Checkpoint model;
    for (int at = 1000; at < 2000; ++at)
      model.tensors.add(std::to_string(at), byte_tensor(value + std::to_string(at)));
    return model;
  }

  TempFolder folder_;
  rlimit usual_{};
};

TEST_F(ConcurrencyWithFewDescriptors, AThousandShardsAreSavedReadAndNeverMixedWithLaterOnes) {
  const ShardOptions options{.max_shard_bytes = 5, .durable = false, .checksum = true};
  save_sharded(model_of('a'), folder_.path(), options);
  EXPECT_EQ(folder_.names().size(), 1001U);
  const Checkpoint first = open(folder_.path(), {.verify = Verify::always});
  EXPECT_EQ(contents(first), contents(model_of('a')));

  save_sharded(model_of('b'), folder_.path(), options);
  EXPECT_EQ(folder_.names().size(), 1001U);
  EXPECT_EQ(contents(open(folder_.path())), contents(model_of('b')));
  EXPECT_TRUE(mentions(error_of([&] { contents(first); }), "changed after the model was opened"));
}

}  // namespace
}  // namespace tensorkeep::test
