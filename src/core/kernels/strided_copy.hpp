#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace tensorkeep {

/// One dimension of a copy, with strides in bytes.
struct CopyAxis {
  std::uint64_t size;
  std::int64_t in_stride;
  std::int64_t out_stride;
};

/// `block` contiguous bytes at every index of `axes`, which are outermost first.
struct CopyPlan {
  std::vector<CopyAxis> axes;
  std::uint64_t block;
};

/// The simplest plan that copies elements of `element` bytes, `strides` apart, into row-major
/// order. No size may be 0, so the plan has at most 64 axes.
CopyPlan plan_gather(std::span<const std::uint64_t> sizes, std::span<const std::int64_t> strides,
                     std::uint64_t element);

/// `in` and `out` point at the block whose indices are all 0.
void strided_copy(const std::byte* in, std::byte* out, std::span<const CopyAxis> axes,
                  std::uint64_t block);

/// Reverses each group of `width` bytes: 1, 2, 4 or 8.
void swap_bytes(std::span<std::byte> bytes, std::size_t width);

}  // namespace tensorkeep
