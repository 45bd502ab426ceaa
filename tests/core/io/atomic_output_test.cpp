#ifndef _WIN32
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>
#endif

#include <atomic>
#include <csignal>
#include <vector>

#include "core/base/arithmetic.hpp"
#include "core/io/file_source.hpp"
#include "support/data.hpp"
#include "support/expect.hpp"
#include "support/faults.hpp"
#include "support/files.hpp"
#include "tensorkeep/safetensors.hpp"

namespace tensorkeep::test {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

class Saving : public testing::Test {
 protected:
  void expect_only(std::string_view bytes) const {
    EXPECT_TRUE(same_bytes(read_file(path), bytes));
    EXPECT_EQ(folder.names(), Names{"model"});
  }

  const Checkpoint small = sample_checkpoint(100);
  // Enough for reserved space, direct I/O and several threads.
  const Checkpoint large = sample_checkpoint(9 * mib);
  const TempFolder folder;
  const fs::path path = folder.write("model", "old");
  Faults faults;
};

void refuse_unnamed_files(Faults& faults) { faults.refuse_open_flag(unnamed_flag, EOPNOTSUPP); }

struct Mount {
  const char* name;
  void (*imitate)(Faults& faults);
};

const Mount mounts[] = {
    {"Local", [](Faults&) {}},
    {"ShortAndInterruptedWrites", [](Faults& faults) { faults.make_io_choppy(); }},
    {"NoUnnamedFiles", refuse_unnamed_files},
    {"NoLinks", [](Faults& faults) { faults.link = always_fail(EPERM); }},
    {"NoRename", [](Faults& faults) { faults.rename = always_fail(ENOSYS); }},
    {"NoRenameAndInterruptedCalls",
     [](Faults& faults) {
       faults.make_io_choppy();
       faults.rename = always_fail(EPERM);
     }},
    {"NoFallocate", [](Faults& faults) { faults.fallocate = always_fail(EOPNOTSUPP); }},
    {"NoFsync", [](Faults& faults) { faults.fsync = always_fail(EINVAL); }},
    {"NoDirectIo",
     [](Faults& faults) {
       faults.set_flags = [&faults](int fd, int flags) {
         return (flags & direct_flag) != 0 ? failure(EINVAL) : faults.real.set_flags(fd, flags);
       };
     }},
    {"DirectWritesRefused",
     [](Faults& faults) {
       faults.pwrite = [&faults](int fd, const void* data, std::size_t size, off_t offset) {
         return is_direct(fd) ? failure(EINVAL) : faults.real.pwrite(fd, data, size, offset);
       };
     }},
    {"Network", [](Faults& faults) { faults.pretend_mount(MountKind::network); }},
    {"Bucket",
     [](Faults& faults) {
       faults.pretend_mount(MountKind::fuse);
       refuse_unnamed_files(faults);
       faults.rename = always_fail(ENOSYS);
       faults.link = always_fail(ENOSYS);
       faults.fallocate = always_fail(ENOSYS);
       faults.pwrite = [&faults](int fd, const void* data, std::size_t size, off_t offset) {
         const bool appends = std::cmp_equal(offset, status_of_open(fd).size);
         return appends ? faults.real.pwrite(fd, data, size, offset) : failure(EINVAL);
       };
     }},
};

class SavingOnEveryMount : public Saving, public testing::WithParamInterface<Mount> {
 protected:
  void SetUp() override { GetParam().imitate(faults); }
};

INSTANTIATE_TEST_SUITE_P(, SavingOnEveryMount, testing::ValuesIn(mounts), row_name);

TEST_P(SavingOnEveryMount, LeavesTheNewFileAndNothingElse) {
  for (const Checkpoint* checkpoint : {&large, &small}) {
    const std::string expected = serialized(*checkpoint);
    save(*checkpoint, path, {.transfer = {.threads = 3}});
    expect_only(expected);
    fs::remove(path);
    save(*checkpoint, path, {.durable = false});
    expect_only(expected);
  }
}

#ifndef _WIN32
TEST_P(SavingOnEveryMount, GivesTheOldFilesModeOrTheUmasks) {
  const mode_t old_mask = ::umask(027);
  fs::permissions(path, fs::perms{0664});
  save(small, path);
  save(small, folder / "new");
  ::umask(old_mask);
  EXPECT_EQ(fs::status(path).permissions(), fs::perms{0664});
  EXPECT_EQ(fs::status(folder / "new").permissions(), fs::perms{0640});
}
#endif

TEST_P(SavingOnEveryMount, OverTheMappedFileKeepsLoadedTensors) {
  save(small, path);
  Checkpoint mapped = SafetensorsFile(map_file(path)).checkpoint();
  Checkpoint changed = mapped;
  changed.metadata = Metadata{{"moves", "every offset"}};
  save(changed, path);
  EXPECT_TRUE(same_bytes(contents(mapped), contents(small)));
  const std::string expected = serialized(changed);
  // Some of Windows's file systems keep the old file, hidden, until it is let go of.
  mapped = changed = {};
  expect_only(expected);
}

TEST_P(SavingOnEveryMount, OnAFullDiskKeepsTheOldFile) {
  faults.pwrite = [&](int fd, const void* data, std::size_t size, off_t offset) {
    return offset + size > 6 * mib ? failure(ENOSPC) : faults.real.pwrite(fd, data, size, offset);
  };
  const Error error = error_of([&] { save(large, path); });
  EXPECT_EQ(error.system_error(), ENOSPC);
  EXPECT_EQ(error.file(), path);
  expect_only("old");
}

#ifndef _WIN32
TEST_P(SavingOnEveryMount, WhenKilledKeepsTheOldFileAndLeavesNothingValid) {
  const pid_t child = ::fork();
  ASSERT_GE(child, 0);
  if (child == 0) {
    const auto die_part_way = [](std::uint64_t done, std::uint64_t) {
      if (done >= 2 * tile_bytes) ::kill(::getpid(), SIGKILL);
    };
    try {
      save(large, path, {.transfer = {.threads = 1, .progress = die_part_way}});
    } catch (...) {
      ::_exit(1);
    }
    ::_exit(0);
  }
  int status = 0;
  ASSERT_EQ(::waitpid(child, &status, 0), child);
  ASSERT_TRUE(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
  EXPECT_EQ(read_file(path), "old");
  for (const std::string& name : folder.names()) {
    EXPECT_ERROR(corrupt, SafetensorsFile(folder / name));
  }
}
#endif

TEST_F(Saving, WorksWithoutChmodAndNeverWidensTheMode) {
  SKIP_ON_WINDOWS("files have no mode");
  faults.fchmod = always_fail(ENOSYS);
  fs::permissions(path, fs::perms{0600});
  save(small, path);
  expect_only(serialized(small));
  EXPECT_EQ(fs::status(path).permissions(), fs::perms{0600});
}

TEST_F(Saving, FailsBeforeWritingIfThereIsNoRoom) {
  faults.fallocate = always_fail(ENOSPC);
  faults.pwrite = always_fail(EIO);
  EXPECT_EQ(error_of([&] { save(large, path); }).system_error(), ENOSPC);
  expect_only("old");
}

TEST_F(Saving, KeepsTheOldFileIfAnyLateStepFails) {
  const auto expect_failure = [&](auto& handler, const auto& fault) {
    handler = fault;
    EXPECT_EQ(error_of([&] { save(small, path); }).system_error(), EIO);
    handler = nullptr;
    expect_only("old");
  };
  for (const bool named : {false, true}) {
    if (named) refuse_unnamed_files(faults);
    expect_failure(faults.fsync, always_fail(EIO));
    expect_failure(faults.rename, always_fail(EIO));
    expect_failure(faults.close, [&](int fd) {
      faults.real.close(fd);
      return failure(EIO);
    });
  }
}

TEST_F(Saving, WithoutRenameSaysWhereTheNewFileIsIfTheCopyFails) {
  faults.rename = [&](auto...) {
    faults.pwrite = always_fail(ENOSPC);
    return failure(ENOSYS);
  };
  const Error error = error_of([&] { save(small, path); });
  EXPECT_EQ(error.system_error(), ENOSPC);
  const Names left = folder.names();
  ASSERT_EQ(left.size(), 1U);
  EXPECT_TRUE(mentions(error, left[0]));
  EXPECT_TRUE(same_bytes(read_file(folder / left[0]), serialized(small)));
}

TEST_F(Saving, FlushesTheFileThenRenamesThenFlushesTheFolderUnlessToldNotTo) {
  Names events;
  faults.fsync = [&](int fd) {
    events.emplace_back(status_of_open(fd).kind == platform::FileKind::folder ? "flush folder"
                                                                              : "flush file");
    return 0;
  };
  faults.rename = [&](NativePath from, NativePath to) {
    events.emplace_back("rename");
    return faults.real.rename(from, to);
  };
  save(small, path);
  EXPECT_EQ(std::exchange(events, {}), (Names{"flush file", "rename", "flush folder"}));
  save(large, path, {.durable = false});
  EXPECT_EQ(events, Names{"rename"});
}

#ifndef _WIN32
TEST_F(Saving, ALargeDurableFileBypassesThePageCache) {
  if (!make_cold(path) || !FileSource(path).is_local()) GTEST_SKIP() << "no direct I/O here";
  faults.fallocate = [](int fd, off_t size) { return ::ftruncate(fd, size); };
  std::atomic<std::uint64_t> direct{0};
  faults.pwrite = [&](int fd, const void* data, std::size_t size, off_t offset) {
    const ssize_t written = faults.real.pwrite(fd, data, size, offset);
    if (written > 0 && is_direct(fd)) direct += written;
    return written;
  };
  save(large, path);
  EXPECT_GT(direct, 8 * mib);
}
#endif

TEST_F(Saving, ANamedTemporaryFileLooksInvalidDuringTheLongFlush) {
  refuse_unnamed_files(faults);
  std::string at_first_flush;
  faults.fsync = [&](int) {
    if (at_first_flush.empty()) at_first_flush = read_file(folder / folder.names().front());
    return 0;
  };
  save(large, path);
  EXPECT_EQ(at_first_flush.size(), fs::file_size(path));
  EXPECT_ERROR(corrupt, SafetensorsFile(Bytes::of(at_first_flush)));
}

TEST_F(Saving, CancelledAtTheLastMomentKeepsTheOldFile) {
  refuse_unnamed_files(faults);
  const auto cancel = [](std::uint64_t done, std::uint64_t total) {
    if (done == total) throw Error(ErrorCode::cancelled, "stop");
  };
  EXPECT_ERROR(cancelled, save(large, path, {.transfer = {.progress = cancel}}));
  expect_only("old");
}

}  // namespace
}  // namespace tensorkeep::test
