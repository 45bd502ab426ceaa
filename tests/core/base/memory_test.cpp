#include "core/base/memory.hpp"

#include <cstring>
#include <new>
#include <vector>

#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "support/expect.hpp"
#include "support/system.hpp"

namespace tensorkeep::test {
namespace {

std::uintptr_t address(const std::byte* pointer) {
  return reinterpret_cast<std::uintptr_t>(pointer);
}

TEST(Memory, BuffersAreAlignedAndDoNotOverlap) {
  const std::vector<std::uint64_t> sizes{0, 1, 256 * kib - 1, 256 * kib, 3 * mib + 1, 7, mib};
  const std::vector<Buffer> buffers = allocate_each(sizes);
  for (std::size_t index = 0; index < sizes.size(); ++index) {
    EXPECT_EQ(address(buffers[index].span.data()) % buffer_alignment, 0U);
    std::memset(buffers[index].span.data(), static_cast<int>(index), sizes[index]);
  }
  for (std::size_t index = 0; index < sizes.size(); ++index) {
    EXPECT_TRUE(same_bytes(as_text(buffers[index].span),
                           std::string(sizes[index], static_cast<char>(index))));
  }
}

TEST(Memory, FreeingOneBufferOfManyGivesItsPagesBack) {
  std::vector<Buffer> buffers = allocate_each(std::vector<std::uint64_t>{mib, mib, mib});
  std::byte* const freed = buffers[1].span.data();
  buffers[1] = {};
  EXPECT_FALSE(is_mapped(freed));
  EXPECT_TRUE(is_mapped(buffers[0].span.data()));
  EXPECT_TRUE(is_mapped(buffers[2].span.data()));
}

TEST(Memory, ImpossibleSizesThrowInsteadOfWrapping) {
  EXPECT_THROW(allocate(UINT64_MAX), std::bad_alloc);
  EXPECT_THROW(allocate_each(std::vector<std::uint64_t>(2, 1ULL << 63U)), std::bad_alloc);
}

TEST(Memory, ScratchIsPageAlignedAndNeverLentTwice) {
  {
    const Scratch returned(10);
  }
  const Scratch first(10);
  const Scratch second(10);
  EXPECT_EQ(address(first.data()) % page_size(), 0U);
  EXPECT_NE(first.data(), second.data());
}

}  // namespace
}  // namespace tensorkeep::test
