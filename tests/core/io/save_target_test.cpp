#include <thread>

#include "core/platform/file.hpp"
#include "support/data.hpp"
#include "support/expect.hpp"
#include "support/faults.hpp"
#include "support/files.hpp"
#include "tensorkeep/safetensors.hpp"

namespace tensorkeep::test {
namespace {

namespace fs = std::filesystem;

class SaveTargets : public testing::Test {
 protected:
  // More than a pipe holds.
  const Checkpoint checkpoint = sample_checkpoint(200'000);
  const std::string expected = serialized(checkpoint);
  const TempFolder folder;
  const fs::path path = folder / "model";
};

TEST_F(SaveTargets, SymbolicLinksAreWrittenThroughEvenIfDangling) {
  SKIP_ON_WINDOWS("the standard library makes no symbolic links there");
  fs::create_directory(folder / "sub");
  fs::create_symlink("sub/middle", path);
  fs::create_symlink("../real", folder / "sub/middle");
  save({}, path);
  save(checkpoint, path);
  EXPECT_TRUE(fs::is_symlink(path));
  EXPECT_TRUE(same_bytes(read_file(folder / "real"), expected));
}

TEST_F(SaveTargets, ALinkIntoAHubCacheIsReplacedAndTheBlobKept) {
  SKIP_ON_WINDOWS("the standard library makes no symbolic links there");
  const std::string blob = "blobs/" + std::string(64, 'a');
  folder.write(blob, "cached");
  fs::create_directories(folder / "snapshots/main");
  const fs::path link = folder / "snapshots/main/model.safetensors";
  fs::create_symlink("../../" + blob, link);
  save(checkpoint, link);
  EXPECT_TRUE(same_bytes(read_file(link), expected));
  EXPECT_EQ(read_file(folder / blob), "cached");
}

TEST_F(SaveTargets, AFifoIsWrittenThroughDespiteShortWrites) {
  const auto pipe = make_pipe(path);
  Faults faults;
  faults.make_io_choppy();
  std::string received;
  std::thread reader([&] { received = pipe.second(); });
  EXPECT_NO_THROW(save(checkpoint, pipe.first));
  reader.join();
  EXPECT_TRUE(platform::is_kind(pipe.first, platform::FileKind::pipe));
  EXPECT_TRUE(same_bytes(received, expected));
}

TEST_F(SaveTargets, WaitingForAFifosReaderCanBeCancelled) {
  SKIP_ON_WINDOWS("writes to a pipe block");
  make_pipe(path);
  int calls = 0;
  const auto cancel = [&](std::uint64_t, std::uint64_t) {
    if (++calls % 2 == 0) throw Error(ErrorCode::cancelled, "stop");
  };
  EXPECT_ERROR(cancelled, save(checkpoint, path, {.transfer = {.progress = cancel}}));
  const auto idle_reader = platform::File::open_to_read(path);
  EXPECT_ERROR(cancelled, save(sample_checkpoint(tile_bytes), path, {.transfer = {0, cancel}}));
}

TEST_F(SaveTargets, ADescriptorsPathReachesTheOpenFile) {
  SKIP_ON_WINDOWS("descriptors have no paths");
  const auto file = platform::File::open_to_write(folder.write("model", ""));
  const fs::path descriptor = "/dev/fd/" + std::to_string(file.handle());
  save(checkpoint, descriptor);
  EXPECT_TRUE(same_bytes(read_file(descriptor), expected));
}

TEST_F(SaveTargets, TheLongestNameWorks) {
  const fs::path longest = folder / std::string(255, 'n');
  save({}, longest);
  save(checkpoint, longest);
  EXPECT_TRUE(same_bytes(contents(*open_file(longest)), expected));
}

TEST_F(SaveTargets, ImpossibleOnesFailWithTheirErrno) {
  const auto errno_for = [&](const fs::path& target) {
    return error_of([&] { save(checkpoint, target); }).system_error();
  };
  EXPECT_EQ(errno_for(folder.path()), EISDIR);
  EXPECT_EQ(errno_for(folder / "missing/model"), ENOENT);
  EXPECT_EQ(errno_for(""), ENOENT);
  EXPECT_EQ(errno_for(folder.write("file", "") / "model"), is_windows ? ENOENT : ENOTDIR);
  EXPECT_ERROR(invalid_argument, save(checkpoint, path.string() + '\0' + "more"));
  if (is_windows) return;
  fs::create_symlink("loop", folder / "loop");
  EXPECT_EQ(errno_for(folder / "loop"), ELOOP);
}

}  // namespace
}  // namespace tensorkeep::test
