// For systems without Linux's advice on pages, and without its containers.
#include <limits>

#include "core/platform/pages.hpp"

namespace tensorkeep::platform {

// What the process has used is not known, so under a limit nothing counts as left.
std::uint64_t address_space_left() {
  return is_address_space_limited() ? 0 : std::numeric_limits<std::uint64_t>::max();
}

std::uint64_t memory_limit(const std::filesystem::path& /*root*/) { return physical_memory(); }

void prefer_huge_pages(std::span<std::byte> /*pages*/) {}

void keep_from_children(std::span<std::byte> /*pages*/) {}

bool is_resident(std::byte* /*page*/) { return true; }

void expect_random_access(std::span<std::byte> /*pages*/) {}

bool populate(std::span<std::byte> /*pages*/) { return false; }

void let_go_of(std::span<std::byte> /*pages*/) {}

std::uint64_t major_faults() { return 0; }

}  // namespace tensorkeep::platform
