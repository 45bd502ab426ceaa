#include <mutex>
#include <vector>

#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "core/io/file_source.hpp"
#include "core/io/read_manner.hpp"
#include "support/data.hpp"
#include "support/expect.hpp"
#include "support/faults.hpp"
#include "support/files.hpp"
#include "support/variable.hpp"
#include "tensorkeep/transfer.hpp"

namespace tensorkeep::test {
namespace {

class ColdReads : public testing::Test {
 protected:
  void SetUp() override {
    if (!make_cold(path) || !FileSource(path).is_local()) GTEST_SKIP() << "no direct I/O here";
    faults.preadv = [&](int fd, const iovec* parts, int count, off_t offset) -> ssize_t {
      if (!is_direct(fd)) return faults.real.preadv(fd, parts, count, offset);
      const std::scoped_lock lock(mutex_);
      direct_parts.insert(direct_parts.end(), parts, parts + count);
      if (refuses_in_place && count > 1) return failure(EFAULT);
      return faults.real.preadv(fd, parts, count, offset);
    };
  }

  /// How many bytes the device wrote straight into `memory`.
  std::uint64_t landed_in(std::span<const std::byte> memory) const {
    std::uint64_t bytes = 0;
    for (const iovec& part : direct_parts) {
      if (part.iov_base >= memory.data() && part.iov_base <= &memory.back()) bytes += part.iov_len;
    }
    return bytes;
  }

  const TempFolder folder;
  const std::string data = random_bytes(13 * mib + 77);
  const std::filesystem::path path = folder.write("file", data);
  Faults faults;
  std::vector<iovec> direct_parts;
  bool refuses_in_place = false;

 private:
  std::mutex mutex_;
};

TEST_F(ColdReads, TensorsKeepTheirAlignmentAndLandInPlace) {
  for (const std::uint64_t offset : {192U, 200U}) {
    Checkpoint model;
    const auto source = open_file(path);
    model.tensors.add("a", stored_tensor({DType::u8, {5 * mib + 64}}, source, offset));
    model.tensors.add("b", stored_tensor({DType::u8, {7 * mib}}, source, offset + 5 * mib + 64));
    direct_parts.clear();
    const std::vector<Buffer> loaded = load(model);
    for (std::size_t index = 0; index < loaded.size(); ++index) {
      const std::span memory = loaded[index].span;
      EXPECT_EQ(reinterpret_cast<std::uintptr_t>(memory.data()) % buffer_alignment, 0U);
      EXPECT_TRUE(
          same_bytes(as_text(memory), data.substr(offset + index * (5 * mib + 64), memory.size())));
      EXPECT_GE(landed_in(memory), memory.size() - 64 * kib);
    }
  }
}

TEST_F(ColdReads, AnyMixOfBuffersGetsItsBytesAndNothingAroundThemChanges) {
  Random random(5);
  const Buffer memory = allocate(16 * mib);
  for (int turn = 0; turn < 40; ++turn) {
    const ReadManner::Scope manner({.owns_memory = turn % 2 == 0});
    refuses_in_place = turn % 10 == 9;
    std::ranges::fill(memory.span, std::byte{'?'});
    std::string expected(memory.span.size(), '?');
    std::vector<ReadRequest> requests;
    std::uint64_t offset = random.between(0, 10 * mib);
    for (std::uint64_t at = 0; offset < data.size() && requests.size() < 8;) {
      const std::uint64_t most = random.between(0, 2) == 0 ? 5000 : 1500 * kib;
      const std::uint64_t size = std::min(random.between(0, most), data.size() - offset);
      at = round_up(at, 4 * kib) + (random.between(0, 4) == 0 ? 3 : offset % (4 * kib));
      requests.push_back({offset, memory.span.subspan(at, size)});
      expected.replace(at, size, data, offset, size);
      at += size;
      offset += size;
    }
    FileSource(path).read(requests);
    ASSERT_TRUE(same_bytes(as_text(memory.span), expected)) << turn;
  }
  EXPECT_GT(landed_in(memory.span), 40 * mib);
}

TEST_F(ColdReads, MemoryThatSeveralTensorsShareGetsTheirEqualBytes) {
  constexpr std::uint64_t size = 3 * mib + 4;
  const auto source = open_file(path);
  const Buffer memory = allocate(size);
  Checkpoint tied;
  for (const char* name : {"a", "b", "c", "d", "e", "f"})
    tied.tensors.add(name, stored_tensor({DType::u8, {size}}, source, 200));
  for (int turn = 0; turn < 10; ++turn) {
    load_into(tied, std::vector(tied.tensors.size(), memory.span));
    ASSERT_TRUE(same_bytes(as_text(memory.span), data.substr(200, size)));
  }
}

TEST_F(ColdReads, ThoseThatOthersMayShareGoThroughThePageCache) {
  const auto leaves_it_cached = [&] {
    make_cold(path);
    EXPECT_TRUE(same_bytes(contents(*open_file(path)), data));
    return !FileSource(path).is_cold({0, data.size()});
  };
  const ScopedVariable alone("LOCAL_WORLD_SIZE", "1");
  EXPECT_FALSE(leaves_it_cached());
  {
    const ReadManner::Scope shared({.is_shared = true});
    EXPECT_TRUE(leaves_it_cached());
  }
  const ScopedVariable ranks("LOCAL_WORLD_SIZE", "8");
  EXPECT_TRUE(leaves_it_cached());
  const ScopedVariable forced("TENSORKEEP_DIRECT_IO", "1");
  EXPECT_FALSE(leaves_it_cached());
}

TEST_F(ColdReads, ThePageLoaderSurvivesAFileThatWasCutShort) {
  const FileSource file(path);
  file.page_loader().load({2 * mib, 4 * mib});
  EXPECT_FALSE(file.is_cold({2 * mib, 4 * mib}));
  std::filesystem::resize_file(path, mib);
  file.page_loader().load({0, data.size()});
  EXPECT_FALSE(file.is_cold({0, mib}));
}

}  // namespace
}  // namespace tensorkeep::test
