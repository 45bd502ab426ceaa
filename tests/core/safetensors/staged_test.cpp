#include "core/safetensors/staged.hpp"

#include <thread>

#include "stores/locations/location.hpp"
#include "support/data.hpp"
#include "support/expect.hpp"
#include "support/faults.hpp"
#include "support/files.hpp"
#include "tensorkeep/open.hpp"

namespace tensorkeep::test {
namespace {

class Staging : public testing::Test {
 protected:
  static Staged copy(const std::shared_ptr<OutputFolder>& folder, const char* name,
                     std::string text) {
    return stage_copy(memory_source(Bytes::of(std::move(text))), folder, name);
  }

  /// A pipeline: two sets in one folder, one in a subfolder, and other files.
  std::vector<Staged> stage_all() const {
    const auto folder = create_output_folder(out_, {});
    std::vector<Staged> all;
    all.push_back(stage_shards(model_, folder, {.max_shard_bytes = 3000}));
    all.push_back(stage_shards(model_, create_output_folder(out_, {}), {.stem = "other"}));
    all.push_back(stage_shards(model_, folder->subfolder("unet"), {.max_shard_bytes = 3000}));
    all.push_back(stage_file(model_, out_ / "lone.safetensors", {.checksum = true}));
    all.push_back(copy(folder, "unet/config.json", "{}"));
    all.push_back(copy(folder, "a/b/empty", ""));
    return all;
  }

  void expect_all() const {
    for (const char* name : {"", "other.safetensors", "unet", "lone.safetensors"})
      EXPECT_TRUE(same_bytes(contents(tensorkeep::open(out_ / name)), contents(model_))) << name;
    EXPECT_EQ(read_file(out_ / "unet/config.json"), "{}");
    EXPECT_EQ(std::filesystem::file_size(out_ / "a/b/empty"), 0);
  }

  Checkpoint model_ = sample_checkpoint(10'000);
  TempFolder around_;
  std::filesystem::path out_ = around_ / "new/out";
};

TEST_F(Staging, NoFileHasItsNameBeforeTheCommit) {
  std::vector<Staged> all = stage_all();
  for (const auto& entry : std::filesystem::recursive_directory_iterator(out_))
    EXPECT_TRUE(entry.is_directory() || entry.path().filename().string().starts_with('.')) << entry;
  EXPECT_EQ(all[4].stats().bytes, 2);
  for (Staged& each : all) each.commit();
  expect_all();
  EXPECT_ERROR(invalid_argument, all.front().commit());
}

TEST_F(Staging, ACommitWritesAndFlushesNoFile) {
  for (const MountKind mount : {MountKind::local, MountKind::network, MountKind::fuse}) {
    Faults faults;
    faults.pretend_mount(mount);
    std::vector<Staged> all = stage_all();
    faults.pwrite = always_fail(ENOSPC);
    faults.fsync = [](int fd) {
      return status_of_open(fd).kind == platform::FileKind::folder ? 0 : failure(EIO);
    };
    for (Staged& each : all) each.commit();
    expect_all();
    std::filesystem::remove_all(out_);
  }
}

TEST_F(Staging, AbandoningInAnyOrderRemovesTheFoldersThatWereMade) {
  for (const bool is_from_front : {true, false}) {
    std::vector<Staged> all = stage_all();
    while (!all.empty()) all.erase(is_from_front ? all.begin() : all.end() - 1);
    EXPECT_TRUE(around_.names().empty());
  }
}

TEST_F(Staging, ACopyReplacesALinkAndLeavesWhatItLedTo) {
  SKIP_ON_WINDOWS("the standard library makes no symbolic links there");
  const auto original = around_.write("original", "old");
  std::filesystem::create_symlink(original, around_ / "link");
  copy(create_output_folder(around_.path(), {}), "link", "new").commit();
  EXPECT_EQ(read_file(original), "old");
  EXPECT_EQ(read_file(around_ / "link"), "new");
}

TEST_F(Staging, ACopyRefusesANameThatItCouldNotCommit) {
  around_.write("taken/file", "");
  const auto folder = create_output_folder(around_.path(), {});
  EXPECT_ERROR(unsafe_content, (void)copy(folder, "../outside", ""));
  EXPECT_ERROR(invalid_argument, (void)copy(folder, "inner/", ""));
  EXPECT_ERROR(io, (void)copy(folder, "taken", ""));
  EXPECT_ERROR(io, (void)copy(folder, "taken/file/below", ""));
  EXPECT_EQ(around_.names(), std::vector<std::string>{"taken"});
}

TEST_F(Staging, AFolderThatLinksToItselfIsLockedOnce) {
  SKIP_ON_WINDOWS("the standard library makes no symbolic links there");
  std::filesystem::create_directory_symlink(".", around_ / "self");
  copy(create_output_folder(around_.path(), {}), "self/file", "text").commit();
  EXPECT_EQ(read_file(around_ / "file"), "text");
}

TEST_F(Staging, AnotherThreadWaitsUntilEverythingInTheFolderIsCommitted) {
  std::vector<Staged> all = stage_all();
  const auto must_wait = [&] {
    bool has_waited = false;
    std::thread([&] {
      try {
        create_output_folder(out_, {.on_wait = [] { throw Error(ErrorCode::cancelled, "wait"); }});
      } catch (const Error&) {
        has_waited = true;
      }
    }).join();
    return has_waited;
  };
  for (Staged& each : all) {
    EXPECT_TRUE(must_wait());
    each.commit();
  }
  EXPECT_FALSE(must_wait());
}

}  // namespace
}  // namespace tensorkeep::test
