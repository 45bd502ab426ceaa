#include "core/platform/pages.hpp"

#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <fstream>

#include "core/platform/control_groups_linux.hpp"
#include "core/platform/system_calls.hpp"

namespace tensorkeep::platform {

std::uint64_t address_space_left() {
  rlimit limit{};
  ::getrlimit(RLIMIT_AS, &limit);
  std::uint64_t pages = 0;
  if (limit.rlim_cur != RLIM_INFINITY) std::ifstream("/proc/self/statm") >> pages;
  return limit.rlim_cur - std::min<std::uint64_t>(limit.rlim_cur, pages * page_size());
}

std::uint64_t memory_limit(const std::filesystem::path& root) {
  std::uint64_t limit = physical_memory();
  for (const std::filesystem::path& group : control_groups(root, "memory")) {
    for (const char* name : {"memory.max", "memory.limit_in_bytes"}) {
      if (std::uint64_t bytes = 0; std::ifstream(group / name) >> bytes)
        limit = std::min(limit, bytes);
    }
  }
  return limit;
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

void expect_random_access(std::span<std::byte> pages) {
  ::madvise(pages.data(), pages.size(), MADV_RANDOM);
}

bool populate(std::span<std::byte> pages) {
  constexpr int populate_read = 22;  // older headers lack its name
  return retry_interrupted([&] { return ::madvise(pages.data(), pages.size(), populate_read); }) ==
         0;
}

void let_go_of(std::span<std::byte> pages) { ::madvise(pages.data(), pages.size(), MADV_DONTNEED); }

std::uint64_t major_faults() {
  rusage usage{};
  ::getrusage(RUSAGE_THREAD, &usage);
  return static_cast<std::uint64_t>(usage.ru_majflt);
}

}  // namespace tensorkeep::platform
