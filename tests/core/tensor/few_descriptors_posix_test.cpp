#include <sys/resource.h>

#include "support/data.hpp"
#include "support/expect.hpp"
#include "support/files.hpp"
#include "tensorkeep/tensorkeep.hpp"

namespace tensorkeep::test {
namespace {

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
