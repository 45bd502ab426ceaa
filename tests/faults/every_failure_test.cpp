#include <chrono>
#include <thread>

#include "core/base/arithmetic.hpp"
#include "faults/nth_failure.hpp"
#include "support/data.hpp"
#include "support/expect.hpp"
#include "support/files.hpp"
#include "tensorkeep/tensorkeep.hpp"

namespace tensorkeep::test {
namespace {

namespace fs = std::filesystem;

struct Job {
  const char* name;
  /// Makes the model in `folder` into `wanted`, which the file `input` holds too.
  void (*run)(const Checkpoint& wanted, const fs::path& input, const fs::path& folder);
  bool is_sharded = false;
  bool keeps_tensors = false;
};

constexpr const char* file_name = "model.safetensors";
constexpr const char* compressed_name = "model.safetensors.zst";

/// A zstd frame whose blocks are stored as they are.
std::string zstd_frame_of(std::string_view bytes) {
  std::string frame("\x28\xB5\x2F\xFD\0\x50", 6);
  while (!bytes.empty()) {
    const std::string_view block = bytes.substr(0, 128 * kib);
    bytes.remove_prefix(block.size());
    const std::size_t header = block.size() << 3U | (bytes.empty() ? 1U : 0U);
    for (const unsigned shift : {0U, 8U, 16U}) frame += static_cast<char>(header >> shift);
    frame += block;
  }
  return frame;
}

std::uint64_t shard_bytes(const Checkpoint& model) { return model.tensors[0].tensor.bytes(); }

const Job jobs[] = {
    {"Save", [](const Checkpoint& wanted, const fs::path&,
                const fs::path& folder) { save(wanted, folder / file_name); }},
    {"SaveSharded",
     [](const Checkpoint& wanted, const fs::path&, const fs::path& folder) {
       save_sharded(wanted, folder, {shard_bytes(wanted)});
     },
     true},
    {"Convert",
     [](const Checkpoint&, const fs::path& input, const fs::path& folder) {
       convert(input, folder / file_name, {.force = true});
     }},
    {"ConvertCompressed",
     [](const Checkpoint&, const fs::path& input, const fs::path& folder) {
       convert(input.parent_path() / compressed_name, folder / file_name, {.force = true});
     }},
    {"EditMetadata",
     [](const Checkpoint&, const fs::path&, const fs::path& folder) {
       edit_metadata(folder / file_name, {{"age", "new"}});
     },
     false, true},
};

struct Kind {
  const char* name;
  Fault fault;
};

constexpr Kind kinds[] = {
    {"Open", Fault::open},     {"Read", Fault::read},
    {"Write", Fault::write},   {"Flush", Fault::flush},
    {"Close", Fault::close},   {"Link", Fault::link},
    {"Rename", Fault::rename}, {"Allocation", Fault::allocation},
    {"Pages", Fault::pages},   {"Thread", Fault::thread},
};

/// The kernel lists a thread for a moment after it was joined.
bool threads_return_to(std::ptrdiff_t count) {
  for (int wait = 0; wait < 2000 && thread_count() > count; ++wait)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  return thread_count() <= count;
}

Checkpoint model_of(std::size_t tensor_bytes, std::uint64_t seed, const char* age) {
  Checkpoint model{.metadata = Metadata{{"age", age}, {checksums_key, ""}}};
  for (const char* name : {"a", "b"})
    model.tensors.add(name, byte_tensor(random_bytes(tensor_bytes, seed++)));
  return model;
}

class EveryFailure : public testing::TestWithParam<std::tuple<Job, Kind>> {
 protected:
  void SetUp() override {
    set_num_threads(3);
    // Threads, mapped pages and direct writes come only with several tiles.
    const bool is_large =
        fault() == Fault::thread || fault() == Fault::pages || fault() == Fault::write;
    const std::size_t size = is_large ? 4 * mib + 1 : 100;
    old_ = model_of(size, 1, "old");
    save(model_of(size, job().keeps_tensors ? 1 : 3, "new"), inputs_ / file_name,
         {.durable = false});
    inputs_.write(compressed_name, zstd_frame_of(read_file(inputs_ / file_name)));
    wanted_ = open(inputs_ / file_name);
    old_bytes_ = contents(old_);
    new_bytes_ = contents(wanted_);
  }
  void TearDown() override { set_num_threads(0); }

  static const Job& job() { return std::get<Job>(GetParam()); }
  static Fault fault() { return std::get<Kind>(GetParam()).fault; }

  void restore() const {
    const std::uint64_t most = job().is_sharded ? shard_bytes(old_) : 1U << 30U;
    save_sharded(old_, folder_.path(), {most, false});
  }

  /// Returns whether it succeeded.
  bool run_failing(std::int64_t n, std::optional<MountKind> mount) const {
    const fs::path input = inputs_ / file_name;
    try {
      const NthFailure failure(fault(), n, mount);
      job().run(wanted_, input, folder_.path());
      return true;
    } catch (const Error& error) {
      EXPECT_TRUE(mentions(error, "Input/output error"));
      EXPECT_FALSE(error.file().empty());
    } catch (const std::bad_alloc&) {
      EXPECT_TRUE(fault() == Fault::allocation || fault() == Fault::pages);
    }
    return false;
  }

  /// Returns whether the model is still the old one.
  bool expect_one_whole_model(const std::vector<std::string>& old_names) const {
    const Checkpoint found = open(folder_.path(), {.verify = Verify::always});
    const bool is_old = found.metadata.value_or(Metadata())["age"] == "old";
    EXPECT_TRUE(same_bytes(contents(found), is_old ? old_bytes_ : new_bytes_));
    if (is_old || !job().is_sharded) {
      EXPECT_EQ(folder_.names(), old_names);
    }
    for (const std::string& name : folder_.names()) EXPECT_FALSE(name.starts_with('.')) << name;
    return is_old;
  }

  TempFolder inputs_;
  TempFolder folder_;
  Checkpoint old_;
  Checkpoint wanted_;
  std::string old_bytes_;
  std::string new_bytes_;
};

TEST_P(EveryFailure, LeavesOneWholeModelAndNothingElse) {
  restore();
  const std::vector<std::string> old_names = folder_.names();
  const auto descriptors = open_file_count();
  const auto threads = thread_count();
  std::int64_t injected = 0;
  // A job has thousands of allocations, and each run is slow under Wine.
  const std::int64_t step = is_windows && fault() == Fault::allocation ? 23 : 1;
  // On NFS, the temporary file has a name from the start.
  for (const auto mount : {std::optional<MountKind>(), std::optional(MountKind::network)}) {
    for (std::int64_t n = 0; !HasFailure(); n += step, ++injected) {
      SCOPED_TRACE(testing::Message() << "call " << n << (mount ? " on NFS" : ""));
      bool has_succeeded = false;
      // A new thread has no scratch memory left from the last run.
      std::thread([&] { has_succeeded = run_failing(n, mount); }).join();
      const bool is_old = expect_one_whole_model(old_names);
      EXPECT_FALSE(is_old && has_succeeded);
      EXPECT_EQ(open_file_count(), descriptors);
      EXPECT_TRUE(threads_return_to(threads));
      if (!is_old) restore();
      EXPECT_EQ(folder_.names(), old_names);
      if (NthFailure::has_happened()) continue;
      EXPECT_TRUE(has_succeeded);
      break;
    }
  }
  // Only a file with no name is linked into place.
  EXPECT_TRUE(injected > 0 || (fault() == Fault::link && !has_fast_paths && !job().is_sharded));
  RecordProperty("injected", static_cast<int>(injected));
}

INSTANTIATE_TEST_SUITE_P(, EveryFailure,
                         testing::Combine(testing::ValuesIn(jobs), testing::ValuesIn(kinds)),
                         [](const auto& row) {
                           return std::string(std::get<Job>(row.param).name) + "_" +
                                  std::get<Kind>(row.param).name;
                         });

}  // namespace
}  // namespace tensorkeep::test
