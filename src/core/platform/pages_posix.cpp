#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "core/platform/pages.hpp"
#include "core/platform/system_calls.hpp"

namespace tensorkeep::platform {

std::uint64_t page_size() { return static_cast<std::uint64_t>(::sysconf(_SC_PAGESIZE)); }

std::uint64_t physical_memory() {
  return static_cast<std::uint64_t>(::sysconf(_SC_PHYS_PAGES)) * page_size();
}

bool is_address_space_limited() {
  rlimit limit{};
  return ::getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur != RLIM_INFINITY;
}

std::span<std::byte> map_pages(std::uint64_t size) {
  void* start = resources().map_pages(size);
  if (start == nullptr) return {};
  return {static_cast<std::byte*>(start), size};
}

void unmap_pages(std::span<std::byte> pages) {
  if (pages.empty()) return;
  // Punching a hole fails at the limit on mappings; the memory can still go back.
  if (::munmap(pages.data(), pages.size()) != 0)
    ::madvise(pages.data(), pages.size(), MADV_DONTNEED);
}

}  // namespace tensorkeep::platform
