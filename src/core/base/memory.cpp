#include "core/base/memory.hpp"

#include <algorithm>
#include <array>
#include <new>
#include <utility>

#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, size) ((void)(start), (void)(size))
#define ASAN_UNPOISON_MEMORY_REGION(start, size) ((void)(start), (void)(size))
#endif

#include "core/base/arithmetic.hpp"
#include "core/base/environment.hpp"
#include "core/platform/pages.hpp"
#include "core/platform/threads.hpp"

namespace tensorkeep {
namespace {

// From here up, rounding to whole pages wastes under 2%.
constexpr std::uint64_t own_pages_from = 256 * kib;
constexpr std::uint64_t largest_allocation = std::uint64_t{1} << 56U;
constexpr std::uint64_t largest_kept_scratch = 5 * mib;

std::uint64_t address_of(const std::byte* pointer) {
  return reinterpret_cast<std::uintptr_t>(pointer);
}

/// `size` is a whole number of pages.
std::span<std::byte> map_pages(std::uint64_t size) {
  const std::uint64_t slack = size >= huge_page_bytes ? huge_page_bytes : 0;
  const std::span all = platform::map_pages(size + slack);
  if (all.empty()) throw std::bad_alloc();
  if (slack == 0) return all;
  const std::uint64_t lead =
      round_up(address_of(all.data()), huge_page_bytes) - address_of(all.data());
  platform::unmap_pages(all.first(lead));
  platform::unmap_pages(all.subspan(lead + size));
  advise_huge_pages(all.subspan(lead, size));
  return all.subspan(lead, size);
}

std::uint64_t whole_pages(std::uint64_t size) {
  if (size > largest_allocation) throw std::bad_alloc();
  return round_up(size, page_size());
}

Buffer allocate_small(std::uint64_t size) {
  auto block = std::make_shared_for_overwrite<std::byte[]>(size + buffer_alignment);
  const std::uint64_t address = address_of(block.get());
  std::byte* start = block.get() + (round_up(address, buffer_alignment) - address);
  ASAN_POISON_MEMORY_REGION(block.get(), size + buffer_alignment);
  ASAN_UNPOISON_MEMORY_REGION(start, size);
  return {{start, size}, std::move(block)};
}

std::array<Buffer, 3>& spare_scratch() { return platform::of_this_thread<std::array<Buffer, 3>>(); }

Buffer scratch_block(std::uint64_t size) {
  for (Buffer& spare : spare_scratch()) {
    if (spare.owner && spare.span.size() >= size) return std::exchange(spare, {});
  }
  Buffer block = adopt_pages(map_pages(whole_pages(std::max(size, own_pages_from))));
  // Copy-on-write after a fork could send a direct read in flight to the child's page.
  platform::keep_from_children(block.span);
  return block;
}

/// What a sanitizer is told that nobody may touch.
std::span<std::byte> fence_after(const Buffer& block, std::uint64_t size) {
  return block.span.subspan(size).first(std::min(4 * kib, block.span.size() - size));
}

}  // namespace

Buffer adopt_pages(std::span<std::byte> span) {
  return {span, std::shared_ptr<const void>(span.data(),
                                            [span](const void*) { platform::unmap_pages(span); })};
}

void advise_huge_pages(std::span<std::byte> span) {
  if (span.size() < huge_page_bytes || switched_off("TENSORKEEP_HUGE_PAGES")) return;
  const std::uint64_t lead =
      round_up(address_of(span.data()), page_size()) - address_of(span.data());
  platform::prefer_huge_pages(span.subspan(lead, round_down(span.size() - lead, page_size())));
}

Bytes Bytes::of(std::string text) {
  auto owner = std::make_shared<const std::string>(std::move(text));
  return {std::as_bytes(std::span(*owner)), owner};
}

Buffer allocate(std::uint64_t size) {
  if (size < own_pages_from) return allocate_small(size);
  Buffer buffer = adopt_pages(map_pages(whole_pages(size)));
  buffer.span = buffer.span.first(size);
  return buffer;
}

std::vector<Buffer> allocate_each(std::span<const std::uint64_t> sizes) {
  return allocate_like(sizes, {});
}

std::vector<Buffer> allocate_like(std::span<const std::uint64_t> sizes,
                                  std::span<const std::uint64_t> file_offsets) {
  const auto lead_of = [&](std::size_t index) -> std::uint64_t {
    const bool is_aligned = !file_offsets.empty() && file_offsets[index] % buffer_alignment == 0;
    return is_aligned ? file_offsets[index] % page_size() : 0;
  };
  const auto room_for = [&](std::size_t index) {
    return whole_pages(std::min(sizes[index], largest_allocation + 1) + lead_of(index));
  };
  std::uint64_t total = 0;
  for (std::size_t index = 0; index < sizes.size(); ++index) {
    if (sizes[index] >= own_pages_from) total = whole_pages(total + room_for(index));
  }
  std::vector<Buffer> buffers;
  buffers.reserve(sizes.size());
  std::span<std::byte> unclaimed = total > 0 ? map_pages(total) : std::span<std::byte>();
  try {
    for (std::size_t index = 0; index < sizes.size(); ++index) {
      if (sizes[index] < own_pages_from) {
        buffers.push_back(allocate_small(sizes[index]));
        continue;
      }
      const std::span pages = unclaimed.first(room_for(index));
      unclaimed = unclaimed.subspan(pages.size());
      buffers.push_back({pages.subspan(lead_of(index), sizes[index]), adopt_pages(pages).owner});
    }
  } catch (...) {
    platform::unmap_pages(unclaimed);
    throw;
  }
  return buffers;
}

Scratch::Scratch(std::uint64_t size) : block_(scratch_block(size)), size_(size) {
  const auto fence = fence_after(block_, size_);
  ASAN_POISON_MEMORY_REGION(fence.data(), fence.size());
}

Scratch::~Scratch() {
  const auto fence = fence_after(block_, size_);
  ASAN_UNPOISON_MEMORY_REGION(fence.data(), fence.size());
  if (block_.span.size() > largest_kept_scratch) return;
  Buffer& smallest = *std::ranges::min_element(
      spare_scratch(), {}, [](const Buffer& buffer) { return buffer.span.size(); });
  if (smallest.span.size() < block_.span.size()) smallest = std::move(block_);
}

}  // namespace tensorkeep
