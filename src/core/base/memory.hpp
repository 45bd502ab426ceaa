#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "core/platform/pages.hpp"
#include "tensorkeep/bytes.hpp"

namespace tensorkeep {

using platform::page_size;

inline constexpr std::uint64_t huge_page_bytes = std::uint64_t{2} << 20;

/// As `allocate_each`. Where its alignment allows, a large buffer starts as far into a page as its
/// entry of `file_offsets` does, so that a direct read can land in it.
std::vector<Buffer> allocate_like(std::span<const std::uint64_t> sizes,
                                  std::span<const std::uint64_t> file_offsets);

/// Owns the pages of `span`, which the platform mapped.
Buffer adopt_pages(std::span<std::byte> span);

/// Asks for huge pages behind untouched memory that someone else allocated.
void advise_huge_pages(std::span<std::byte> span);

/// Short-lived, page-aligned working memory, fit for direct I/O. Each thread reuses a few blocks.
class Scratch {
 public:
  explicit Scratch(std::uint64_t size);
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  std::span<std::byte> span() const { return block_.span.first(size_); }
  std::byte* data() const { return block_.span.data(); }

 private:
  Buffer block_;
  std::uint64_t size_;
};

}  // namespace tensorkeep
