#include "transforms/views/overlap.hpp"

#include <algorithm>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/memory.hpp"
#include "core/base/runs.hpp"
#include "core/kernels/strided_copy.hpp"

namespace tensorkeep {
namespace {

constexpr std::uint64_t overlap_strip_bytes = mib;

/// Whether a box of `size` is one run of a row-major `shape`.
bool is_one_run(const Shape& size, const Shape& shape) {
  std::size_t d = 0;
  while (d < size.size() && size[d] == 1) ++d;
  for (++d; d < size.size(); ++d) {
    if (size[d] != shape[d]) return false;
  }
  return true;
}

}  // namespace

std::optional<Box> overlap(const Box& box, const Piece& piece) {
  Box common = box;
  for (std::size_t d = 0; d < box.size.size(); ++d) {
    common.start[d] = std::max(box.start[d], piece.start[d]);
    const std::uint64_t end =
        std::min(box.start[d] + box.size[d], piece.start[d] + piece.tensor.shape()[d]);
    if (end <= common.start[d]) return std::nullopt;
    common.size[d] = end - common.start[d];
  }
  return common;
}

void read_overlap(const Piece& piece, const Box& box, std::span<std::byte> out) {
  const auto shared = overlap(box, piece);
  if (!shared) return;
  const Box& common = *shared;
  const std::uint64_t element = dtype_bits(piece.tensor.dtype()) / 8;
  const std::vector<std::int64_t> strides = dense_strides(box.size, element);
  const auto read_strip = [&](Box strip) {
    std::byte* first = out.data();
    for (std::size_t d = 0; d < strides.size(); ++d) {
      first += (common.start[d] + strip.start[d] - box.start[d]) *
               static_cast<std::uint64_t>(strides[d]);
      strip.start[d] += common.start[d] - piece.start[d];
    }
    const std::uint64_t size = element_count(strip.size) * element;
    if (is_one_run(strip.size, box.size)) return piece.tensor.read(strip, {first, size});
    const Scratch scratch(overlap_strip_bytes);
    piece.tensor.read(strip, scratch.span().first(size));
    // A gather from `out`, reversed.
    CopyPlan plan = plan_gather(strip.size, strides, element);
    for (CopyAxis& axis : plan.axes) std::swap(axis.in_stride, axis.out_stride);
    strided_copy(scratch.data(), first, plan.axes, plan.block);
  };
  if (is_one_run(common.size, box.size)) return read_strip(Box::whole(common.size));
  const std::uint64_t count = element_count(common.size);
  for (std::uint64_t done = 0; done < count; done += overlap_strip_bytes / element) {
    for_each_box(common.size, done, std::min(overlap_strip_bytes / element, count - done),
                 read_strip);
  }
}

}  // namespace tensorkeep
