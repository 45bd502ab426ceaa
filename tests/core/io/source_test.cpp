#ifndef _WIN32
#include <sys/resource.h>
#endif
#include <zlib.h>

#include <vector>

#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "core/base/workers.hpp"
#include "core/io/file_source.hpp"
#include "formats/containers/compressed.hpp"
#include "formats/containers/pickle/literals.hpp"
#include "formats/containers/window.hpp"
#include "formats/containers/zip_member.hpp"
#include "support/data.hpp"
#include "support/expect.hpp"
#include "support/faults.hpp"
#include "support/files.hpp"
#include "support/variable.hpp"

namespace tensorkeep::test {
namespace {

namespace fs = std::filesystem;
using SourcePointer = std::shared_ptr<const Source>;

class WithFile : public testing::Test {
 protected:
  const std::string data = random_bytes(5 * mib + 123);
  const TempFolder folder;
  const fs::path path = folder.write("data", data);
  Faults faults;
};

struct SourceKind {
  const char* name;
  /// A source with the bytes of the file at `path`; null if this machine cannot make one.
  SourcePointer (*open)(const fs::path& path, Faults& faults);
};

SourcePointer open_cold(const fs::path& path) {
  return make_cold(path) ? open_file(path) : nullptr;
}

std::uint32_t crc_of(const std::string& bytes) {
  return static_cast<std::uint32_t>(
      crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

std::string zlib_of(const std::string& bytes) {
  const auto length = static_cast<std::uint32_t>(bytes.size());
  uLongf size = compressBound(length);
  std::string packed(size, '\0');
  compress2(reinterpret_cast<Bytef*>(packed.data()), &size,
            reinterpret_cast<const Bytef*>(bytes.data()), length, 1);
  return packed.substr(0, size);
}

/// Without zlib's own header and checksum.
SourcePointer deflated(const std::string& bytes) {
  const std::string packed = zlib_of(bytes);
  return memory_source(Bytes::of(packed.substr(2, packed.size() - 6)));
}

SourcePointer open_deflated(const fs::path& path, Faults& /*faults*/) {
  const std::string bytes = read_file(path);
  return deflated_member(deflated(bytes), bytes.size(), crc_of(bytes),
                         std::make_shared<SpillFile>());
}

SourcePointer open_inflated_once(const fs::path& path, Faults& /*faults*/) {
  const std::string bytes = read_file(path);
  return inflated_member(StreamCodec::deflate, deflated(bytes), bytes.size(), crc_of(bytes),
                         std::make_shared<SpillFile>());
}

SourcePointer open_latin1(const fs::path& path, Faults& /*faults*/) {
  const std::string bytes = read_file(path);
  std::string text(2 * bytes.size(), '?');
  char* next = text.data();
  for (const char *each = bytes.data(), *end = each + bytes.size(); each != end; ++each) {
    const auto byte = static_cast<std::uint8_t>(*each);
    if (byte >= 0x80) *next++ = static_cast<char>(0xC0 | byte >> 6);
    *next++ = static_cast<char>(byte >= 0x80 ? byte & 0xBF : byte);
  }
  text.resize(next - text.data());
  return pickle::latin1_bytes(memory_source(Bytes::of(text)));
}

const SourceKind source_kinds[] = {
    {"Window",
     [](const fs::path& path, Faults&) {
       const std::string bytes = read_file(path);
       return window(memory_source(Bytes::of("abc" + bytes + "def")), {3, bytes.size()}, "window");
     }},
    {"StoredMember",
     [](const fs::path& path, Faults&) -> SourcePointer {
       return stored_member(open_file(path), crc_of(read_file(path)));
     }},
    {"DeflatedMember", open_deflated},
    {"InflatedMember", open_inflated_once},
    {"InflatedFile",
     [](const fs::path& path, Faults&) {
       return inflate_whole(memory_source(Bytes::of(zlib_of(read_file(path)))), 8 * mib);
     }},
    {"Latin1Text", open_latin1},
    {"Memory",
     [](const fs::path& path, Faults&) { return memory_source(Bytes::of(read_file(path))); }},
    {"Mapped", [](const fs::path& path, Faults&) { return map_file(path); }},
    {"File", [](const fs::path& path, Faults&) { return open_file(path); }},
    {"FileWithShortAndInterruptedReads",
     [](const fs::path& path, Faults& faults) {
       faults.make_io_choppy();
       return open_file(path);
     }},
    {"NetworkFile",
     [](const fs::path& path, Faults& faults) {
       faults.pretend_mount(MountKind::network);
       return open_file(path);
     }},
    {"ColdFile", [](const fs::path& path, Faults&) { return open_cold(path); }},
    {"ColdFileWithShortAndInterruptedReads",
     [](const fs::path& path, Faults& faults) {
       faults.make_io_choppy();
       return open_cold(path);
     }},
    {"ColdFileWithoutDirectIo",
     [](const fs::path& path, Faults& faults) {
       faults.refuse_open_flag(direct_flag, EINVAL);
       return open_cold(path);
     }},
    {"ColdFileWhoseDirectReadsFailPartWay",
     [](const fs::path& path, Faults& faults) {
       faults.preadv = [&faults](int fd, const iovec* parts, int count, off_t offset) {
         const bool refused = is_direct(fd) && offset >= static_cast<off_t>(mib);
         return refused ? failure(EINVAL) : faults.real.preadv(fd, parts, count, offset);
       };
       return open_cold(path);
     }},
};

class EverySource : public WithFile, public testing::WithParamInterface<SourceKind> {
 protected:
  void SetUp() override {
    source = GetParam().open(path, faults);
    if (!source) GTEST_SKIP() << "the temporary folder's file system cannot do this";
  }

  SourcePointer source;
};

INSTANTIATE_TEST_SUITE_P(, EverySource, testing::ValuesIn(source_kinds), row_name);

TEST_P(EverySource, GivesAnyRangeToManyThreadsAtOnce) {
  ASSERT_EQ(source->size(), data.size());
  run_workers(4, [&](unsigned worker, const auto&) {
    Random random(worker);
    for (unsigned bits = 23; bits > 0; --bits) {
      const std::uint64_t size = std::min(data.size(), random.between(0, 1ULL << bits));
      const Range range{random.between(0, data.size() - size), size};
      const auto expected = std::string_view(data).substr(range.offset, size);
      std::string out(size, '?');
      source->read_at(range.offset, writable(out));
      EXPECT_TRUE(same_bytes(out, expected));
      const auto view = source->view(range);
      EXPECT_TRUE(!view || as_text(view->span) == expected);
    }
  });
}

TEST_P(EverySource, FillsBatchesOfAdjacentScatteredAndEmptyRequests) {
  Random random(1);
  std::vector<std::string> buffers(3000);
  std::vector<ReadRequest> requests;
  std::uint64_t offset = 7;
  for (std::string& buffer : buffers) {
    // The first 2,000 are adjacent, which is more than one system call takes.
    if (requests.size() >= 2000 && random.between(0, 3) == 0) offset = random.between(0, 4 * mib);
    buffer.resize(random.between(0, 4) * random.between(1, 1500));
    requests.push_back({offset, writable(buffer)});
    offset += buffer.size();
  }
  source->read(requests);
  for (const auto& [start, out] : requests) {
    ASSERT_TRUE(same_bytes(as_text(out), data.substr(start, out.size())));
  }
}

TEST_P(EverySource, ScansInOrderInPiecesOfWholeElements) {
  std::string seen;
  source->scan({3, data.size() - 3}, [&](std::span<const std::byte> piece) {
    EXPECT_EQ(seen.size() % 64, 0U);
    seen += as_text(piece);
  });
  EXPECT_TRUE(same_bytes(seen, data.substr(3)));
}

TEST_P(EverySource, RefusesRangesPastItsEnd) {
  std::string out(2, '?');
  EXPECT_NO_THROW(source->read_at(data.size(), {}));
  for (const std::uint64_t offset : {data.size() - 1, data.size() + 1, UINT64_MAX}) {
    EXPECT_ERROR(corrupt, source->read_at(offset, writable(out)));
    EXPECT_ERROR(corrupt, source->scan({offset, 2}, [](auto) { ADD_FAILURE(); }));
  }
}

TEST_P(EverySource, KeepsItsBytesWhenThePathIsReplaced) {
  ASSERT_TRUE(platform::rename_file(folder.write("other", "other bytes"), path));
  EXPECT_EQ(read_file(path), "other bytes");
  EXPECT_TRUE(same_bytes(contents(*source), data));
}

class Files : public WithFile {
 protected:
  /// Reads the whole file, and returns how many bytes came by direct I/O.
  std::uint64_t read_counting_direct_bytes() {
    std::uint64_t direct = 0;
    faults.preadv = [&](int fd, const iovec* parts, int count, off_t offset) {
      const ssize_t got = faults.real.preadv(fd, parts, count, offset);
      if (got > 0 && is_direct(fd)) direct += got;
      return got;
    };
    EXPECT_TRUE(same_bytes(contents(*open_file(path)), data));
    faults.preadv = nullptr;
    return direct;
  }
};

TEST_F(Files, OnlyColdDataIsReadDirectlyAndDeeply) {
  EXPECT_EQ(open_file(path)->depth({0, data.size()}), 0U);
  EXPECT_EQ(read_counting_direct_bytes(), 0U);
  if (!make_cold(path) || !FileSource(path).is_local()) GTEST_SKIP() << "no direct I/O here";
  EXPECT_GT(open_file(path)->depth({0, data.size()}), 1U);
  EXPECT_EQ(read_counting_direct_bytes(), data.size());
}

#ifndef _WIN32
TEST_F(Files, ColdDataIsToldFromWarmUnderALimitOnAddressSpace) {
  if (!make_cold(path) || !FileSource(path).is_local()) GTEST_SKIP() << "no direct I/O here";
  rlimit usual{};
  ::getrlimit(RLIMIT_AS, &usual);
  const rlimit finite{std::min(usual.rlim_cur, rlim_t{1} << 60), usual.rlim_max};
  ASSERT_EQ(::setrlimit(RLIMIT_AS, &finite), 0);
  EXPECT_EQ(read_counting_direct_bytes(), data.size());
  read_file(path);
  EXPECT_EQ(read_counting_direct_bytes(), 0U);
  ::setrlimit(RLIMIT_AS, &usual);
}
#endif

TEST_F(Files, DirectReadsCanBeSwitchedOff) {
  if (!make_cold(path)) GTEST_SKIP() << "no direct I/O here";
  const ScopedVariable variable("TENSORKEEP_DIRECT_IO", "0");
  EXPECT_EQ(read_counting_direct_bytes(), 0U);
}

TEST_F(Files, NetworkAndFuseMountsAskForManyReadsInFlight) {
  for (const MountKind mount : {MountKind::network, MountKind::fuse}) {
    faults.pretend_mount(mount);
    EXPECT_FALSE(FileSource(path).is_local());
    EXPECT_GT(FileSource(path).depth({0, 1}), 1U);
  }
}

TEST_F(Files, AFailedReadNamesTheFileAndKeepsErrno) {
  faults.preadv = always_fail(EIO);
  for (const bool cold : {false, true}) {
    if (cold) make_cold(path);
    const Error error = error_of([&] { contents(*open_file(path)); });
    EXPECT_EQ(error.code(), ErrorCode::io);
    EXPECT_EQ(error.system_error(), EIO);
    EXPECT_EQ(error.file(), path);
  }
}

TEST_F(Files, TruncationAfterOpeningIsAnErrorWarmOrCold) {
  const SourcePointer source = open_file(path);
  fs::resize_file(path, 3 * mib + 5);
  for (const bool cold : {false, true}) {
    if (cold) make_cold(path);
    EXPECT_TRUE(mentions(error_of([&] { contents(*source); }), "truncated after it was opened"));
    EXPECT_ERROR(corrupt, source->scan({0, data.size()}, [](auto) {}));
  }
}

TEST_F(Files, WhatCannotBeOpenedSaysWhy) {
  EXPECT_ERROR(not_found, open_file(folder / "missing"));
  EXPECT_EQ(error_of([&] { open_file(folder / "missing"); }).file(), folder / "missing");
  EXPECT_EQ(error_of([&] { open_file(folder.path()); }).system_error(), EISDIR);
  EXPECT_ERROR(invalid_argument, open_file(path.string() + '\0' + "more"));
  EXPECT_ERROR(unsupported, open_file(make_pipe(folder / "pipe").first));
  faults.open = always_fail(EACCES);
  EXPECT_EQ(error_of([&] { open_file(path); }).system_error(), EACCES);
}

TEST_F(Files, AnEmptyFileCanBeMapped) {
  EXPECT_EQ(map_file(folder.write("empty", ""))->size(), 0U);
}

TEST_F(Files, WritingToAPrivateMappingChangesNothingElse) {
  const FileSource file(path);
  const Buffer mapping = file.map_private({5001, 100}).value();
  EXPECT_EQ(as_text(mapping.span), data.substr(5001, 100));
  std::ranges::fill(mapping.span, std::byte{0});
  EXPECT_TRUE(same_bytes(contents(file), data));
}

}  // namespace
}  // namespace tensorkeep::test
