#include "core/platform/pages.hpp"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "core/platform/system_calls_linux.hpp"

namespace tensorkeep::platform {

std::uint64_t page_size() { return static_cast<std::uint64_t>(::getpagesize()); }

bool is_address_space_limited() {
  rlimit limit{};
  return ::getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur != RLIM_INFINITY;
}

std::span<std::byte> map_pages(std::uint64_t size) {
  void* start = resources().map_pages(size);
  if (start == MAP_FAILED) return {};
  return {static_cast<std::byte*>(start), size};
}

void unmap_pages(std::span<std::byte> pages) {
  if (pages.empty()) return;
  // Punching a hole fails at the limit on mappings; the memory can still go back.
  if (::munmap(pages.data(), pages.size()) != 0)
    ::madvise(pages.data(), pages.size(), MADV_DONTNEED);
}

void prefer_huge_pages(std::span<std::byte> pages) {
  ::madvise(pages.data(), pages.size(), MADV_HUGEPAGE);
}

void keep_from_children(std::span<std::byte> pages) {
  ::madvise(pages.data(), pages.size(), MADV_WIPEONFORK);
}

bool is_resident(std::byte* page) {
  unsigned char state = 1;
  return ::mincore(page, 1, &state) != 0 || (state & 1U) != 0;
}

}  // namespace tensorkeep::platform
