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

}  // namespace
}  // namespace tensorkeep::test
