#include <thread>

#include "core/platform/win32_windows.hpp"
#include "support/data.hpp"
#include "support/expect.hpp"
#include "support/files.hpp"
#include "tensorkeep/tensorkeep.hpp"

namespace tensorkeep::test {
namespace {

class OnWindows : public testing::Test {
 protected:
  /// As most programs open files: nobody may rename or remove it meanwhile.
  platform::File hold() const {
    return platform::file_of(::CreateFileW(path.c_str(), GENERIC_READ, FILE_SHARE_READ, nullptr,
                                           OPEN_EXISTING, 0, nullptr));
  }

  const Checkpoint model = sample_checkpoint(1000);
  const TempFolder folder;
  const std::filesystem::path path = folder.write("model", "old");
};

TEST_F(OnWindows, LongPathsGetTheirPrefix) {
  EXPECT_EQ(platform::long_path(L"C:/a/../b"), LR"(\\?\C:\b)");
  EXPECT_EQ(platform::long_path(L"//server/share/a"), LR"(\\?\UNC\server\share\a)");
  EXPECT_EQ(platform::long_path(L"//?/C:/a"), LR"(\\?\C:\a)");
}

TEST_F(OnWindows, LocationsTakeBackslashesAndDrives) {
  EXPECT_EQ(Location(R"(C:\a\b.gguf)").parent().text(), "C:/a");
  EXPECT_EQ(Location("file:///C:/a%20b").text(), "C:/a b");
  EXPECT_EQ(Location("out").join(R"(\\host\x)").text(), "out/.///host/x");
  EXPECT_TRUE(Location("C://a").is_local());
  EXPECT_TRUE(Location(R"(a\)").names_folder());
  EXPECT_EQ(Location(std::filesystem::path(R"(s3://bucket/a\b)")).leaf(), R"(a\b)");
}

TEST_F(OnWindows, AFileThatAnotherProgramHoldsIsKeptAndTheErrorSaysWhy) {
  const platform::File held = hold();
  EXPECT_TRUE(mentions(error_of([&] { save(model, path); }), "Close the program"));
  EXPECT_EQ(read_file(path), "old");
  EXPECT_EQ(folder.names(), std::vector<std::string>{"model"});
}

TEST_F(OnWindows, AFileThatIsHeldForAMomentIsWaitedFor) {
  const std::jthread scanner([held = hold()]() mutable {
    ::Sleep(100);
    held.close();
  });
  save(model, path);
  EXPECT_TRUE(same_bytes(read_file(path), serialized(model)));
}

TEST_F(OnWindows, TheOldFileStaysInPlaceWhileTheNewOneIsHeld) {
  const platform::File held = hold();
  const std::filesystem::path target = folder.write("target", "kept");
  std::jthread watcher([&](const std::stop_token& stop) {
    while (!stop.stop_requested())
      ASSERT_NE(::GetFileAttributesW(target.c_str()), INVALID_FILE_ATTRIBUTES);
  });
  EXPECT_FALSE(platform::rename_file(path, target));
  EXPECT_EQ(read_file(target), "kept");
}

TEST_F(OnWindows, AReadOnlyFileIsReplacedAndStaysReadOnly) {
  ASSERT_TRUE(::SetFileAttributesW(path.c_str(), FILE_ATTRIBUTE_READONLY));
  save(model, path);
  EXPECT_TRUE(same_bytes(read_file(path), serialized(model)));
  EXPECT_NE(::GetFileAttributesW(path.c_str()) & FILE_ATTRIBUTE_READONLY, 0U);
  EXPECT_EQ(folder.names(), std::vector<std::string>{"model"});
}

TEST_F(OnWindows, TheNullDeviceTakesASave) {
  EXPECT_EQ(save(model, "NUL").bytes, save(model, path).bytes);
}

}  // namespace
}  // namespace tensorkeep::test
