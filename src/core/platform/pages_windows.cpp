#include <map>
#include <mutex>
#include <new>

#include "core/platform/pages.hpp"
#include "core/platform/system_calls.hpp"
#include "core/platform/win32_windows.hpp"

namespace tensorkeep::platform {
namespace {

/// Windows takes memory back page by page, but its addresses only all at once.
struct Region {
  std::uint64_t size;
  std::uint64_t in_use;
};

struct Regions {
  std::mutex mutex;
  std::map<std::byte*, Region> by_start;
};

/// Never destroyed, as tensors may outlive every static object.
Regions& regions() {
  alignas(Regions) static std::byte storage[sizeof(Regions)];
  static Regions& all = *new (storage) Regions();
  return all;
}

}  // namespace

// On every CPU that Windows runs on.
std::uint64_t page_size() { return 4096; }

std::uint64_t physical_memory() {
  MEMORYSTATUSEX status{.dwLength = sizeof status};
  ::GlobalMemoryStatusEx(&status);
  return status.ullTotalPhys;
}

bool is_address_space_limited() { return false; }

std::span<std::byte> map_pages(std::uint64_t size) {
  auto* start = static_cast<std::byte*>(resources().map_pages(size));
  if (start == nullptr) return {};
  try {
    Regions& all = regions();
    const std::scoped_lock lock(all.mutex);
    all.by_start.emplace(start, Region{size, size});
  } catch (const std::bad_alloc&) {
    ::VirtualFree(start, 0, MEM_RELEASE);
    return {};
  }
  return {start, size};
}

void unmap_pages(std::span<std::byte> pages) {
  if (pages.empty()) return;
  Regions& all = regions();
  const std::scoped_lock lock(all.mutex);
  auto found = all.by_start.upper_bound(pages.data());
  if (found == all.by_start.begin() || pages.data() >= (--found)->first + found->second.size) {
    const std::uint64_t lead = reinterpret_cast<std::uintptr_t>(pages.data()) % view_alignment;
    ::UnmapViewOfFile(pages.data() - lead);
  } else if ((found->second.in_use -= pages.size()) > 0) {
    ::VirtualFree(pages.data(), pages.size(), MEM_DECOMMIT);
  } else {
    ::VirtualFree(found->first, 0, MEM_RELEASE);
    all.by_start.erase(found);
  }
}

}  // namespace tensorkeep::platform
