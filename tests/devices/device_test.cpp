#include "tensorkeep/device.hpp"

#include <dlfcn.h>

#include <cstring>

#include "core/base/arithmetic.hpp"
#include "support/data.hpp"
#include "support/expect.hpp"
#include "support/files.hpp"
#include "tensorkeep/safetensors.hpp"

namespace tensorkeep::test {
namespace {

class OnAFakeDevice : public testing::TestWithParam<DeviceKind> {
 protected:
  void SetUp() override {
    // Once it is loaded, the library finds it by the real driver's name.
    library_ = dlopen(GetParam() == DeviceKind::cuda ? FAKE_CUDA : FAKE_HIP, RTLD_NOW);
    ASSERT_NE(library_, nullptr);
    fail_call("", 0);
    for (const NamedTensor& entry : model.tensors) memory.emplace_back(entry.tensor.bytes(), '?');
    for (const std::string& each : memory)
      addresses.push_back(reinterpret_cast<std::uint64_t>(each.data()));
  }

  void fail_call(const char* function, long calls_before) const {
    reinterpret_cast<void (*)(const char*, long)>(dlsym(library_, "fake_reset"))(function,
                                                                                 calls_before);
  }
  long counter(const char* name) const {
    return reinterpret_cast<long (*)(const char*)>(dlsym(library_, "fake_counter"))(name);
  }

  void expect_nothing_left() const {
    EXPECT_EQ(counter("pending"), 0);
    EXPECT_EQ(counter("held"), 0);
    EXPECT_EQ(counter("misuses"), 0);
  }

  Checkpoint on_device() const {
    Checkpoint there;
    for (std::size_t index = 0; index < addresses.size(); ++index) {
      there.tensors.add(model.tensors[index].name, device_tensor(model.tensors[index].tensor.type(),
                                                                 addresses[index], stream));
    }
    return there;
  }

  const Checkpoint model = sample_checkpoint(50 * mib);
  std::vector<std::string> memory;
  std::vector<std::uint64_t> addresses;
  const DeviceStream stream{GetParam(), 1, &memory};

 private:
  void* library_ = nullptr;
};

INSTANTIATE_TEST_SUITE_P(, OnAFakeDevice, testing::Values(DeviceKind::cuda, DeviceKind::hip),
                         [](const auto& info) {
                           return info.param == DeviceKind::cuda ? "Cuda" : "Hip";
                         });

TEST_P(OnAFakeDevice, LateAndReorderedCopiesStillGiveEveryByteThroughASmallRing) {
  for (const unsigned threads : {1U, 2U}) {
    fail_call("", 0);
    for (std::string& each : memory) std::memset(each.data(), '?', each.size());
    load_to_device(model, addresses, stream, {.threads = threads});
    for (std::size_t index = 0; index < memory.size(); ++index) {
      ASSERT_TRUE(same_bytes(memory[index], contents(model.tensors[index].tensor)));
    }
    EXPECT_GE(counter("most_pending"), 3);
    EXPECT_LE(counter("pinned_bytes"), 6 * tile_bytes);
    EXPECT_EQ(counter("stream"), reinterpret_cast<long>(stream.stream));
    expect_nothing_left();
  }
}

TEST_P(OnAFakeDevice, SavingFromItGivesTheSameFile) {
  load_to_device(model, addresses, stream);
  fail_call("", 0);
  EXPECT_TRUE(same_bytes(serialized(on_device()), serialized(model)));
  EXPECT_LE(counter("pinned_bytes"), 8 * tile_bytes);
  expect_nothing_left();
}

TEST_P(OnAFakeDevice, AnyFailureOfALoadIsThrownAndLeavesNothing) {
  const std::pair<const char*, long> failures[] = {{"init", 0},
                                                   {"get_device", 0},
                                                   {"retain_context", 0},
                                                   {"push_context", 0},
                                                   {"push_context", 3},
                                                   {"allocate_pinned", 0},
                                                   {"allocate_pinned", 2},
                                                   {"create_event", 1},
                                                   {"copy_to_device", 5},
                                                   {"record_event", 1},
                                                   {"wait_for_event", 2},
                                                   {"wait_for_stream", 0}};
  for (const auto& [function, calls_before] : failures) {
    SCOPED_TRACE(function);
    fail_call(function, calls_before);
    EXPECT_TRUE(mentions(error_of([&] { load_to_device(model, addresses, stream); }), "error 700"));
    expect_nothing_left();
  }
}

TEST_P(OnAFakeDevice, ACancelledLoadLeavesNoCopyInFlight) {
  const auto cancel = [](std::uint64_t done, std::uint64_t) {
    if (done > 0) fail(ErrorCode::cancelled, "enough");
  };
  EXPECT_ERROR(cancelled, load_to_device(model, addresses, stream, {.progress = cancel}));
  expect_nothing_left();
}

TEST_P(OnAFakeDevice, AFailedSaveLeavesNoFile) {
  const TempFolder folder;
  for (const char* function : {"copy_to_host", "wait_for_event"}) {
    fail_call(function, 3);
    EXPECT_ERROR(io, save(on_device(), folder / "model.safetensors"));
    EXPECT_TRUE(folder.names().empty());
    expect_nothing_left();
  }
}

}  // namespace
}  // namespace tensorkeep::test
