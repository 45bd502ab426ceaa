#include "core/tensor/gather.hpp"

#include <algorithm>
#include <vector>

#include "core/base/arithmetic.hpp"
#include "core/base/memory.hpp"
#include "core/tensor/held_bytes.hpp"
#include "core/tensor/read_profile.hpp"

namespace tensorkeep {
namespace {

constexpr std::uint64_t largest_span = mib;
// Where each read waits for a device, it costs as much as this many bytes more.
constexpr std::uint64_t device_merge_gap = 32 * kib;
constexpr std::size_t requests_per_batch = 1024;

/// Reads along axes that are sorted by descending input stride, none of them negative.
class Gatherer {
 public:
  Gatherer(const Source& source, const CopyPlan& plan, std::uint64_t merge_gap)
      : source_(source), axes_(plan.axes), block_(plan.block), spans_(axes_.size() + 1, block_) {
    merged_from_ = axes_.size();
    for (std::size_t d = axes_.size(); d-- > 0;) {
      const std::uint64_t stride = magnitude(axes_[d].in_stride);
      const std::uint64_t inner = spans_[d + 1];
      spans_[d] = (axes_[d].size - 1) * stride + inner;
      // Blocks that are already large land in place instead.
      if (merged_from_ == d + 1 && stride <= inner + merge_gap && inner <= largest_span / 4) {
        merged_from_ = d;
      }
    }
  }

  void run(std::uint64_t offset, std::byte* out) {
    visit(0, offset, out);
    source_.read(batch_);
  }

 private:
  void visit(std::size_t d, std::uint64_t offset, std::byte* out) {
    if (d == axes_.size()) {
      read_in_place(offset, out);
    } else if (d == merged_from_) {
      read_merged(d, offset, out);
    } else if (d + 1 == merged_from_ && d + 1 < axes_.size() && spans_[d + 1] <= largest_span / 4) {
      read_packed(d, offset, out);
    } else {
      for (std::uint64_t index = 0; index < axes_[d].size; ++index) {
        visit(d + 1, offset + index * magnitude(axes_[d].in_stride),
              out + static_cast<std::int64_t>(index) * axes_[d].out_stride);
      }
    }
  }

  void read_in_place(std::uint64_t offset, std::byte* out) {
    batch_.push_back({offset, {out, block_}});
    if (batch_.size() < requests_per_batch) return;
    source_.read(batch_);
    batch_.clear();
  }

  /// Reads stretches of axis `d`, gaps and all, and picks the blocks out of them.
  void read_merged(std::size_t d, std::uint64_t offset, std::byte* out) const {
    std::vector<CopyAxis> part(axes_.begin() + static_cast<std::ptrdiff_t>(d), axes_.end());
    const CopyAxis axis = part.front();
    const std::uint64_t stride = magnitude(axis.in_stride);
    const std::uint64_t inner = spans_[d + 1];
    const std::uint64_t step = stride == 0 ? axis.size : (largest_span - inner) / stride + 1;
    const Scratch scratch(std::min(spans_[d], largest_span));
    for (std::uint64_t first = 0; first < axis.size; first += step) {
      part.front().size = std::min(step, axis.size - first);
      source_.read_at(offset + first * stride,
                      scratch.span().first((part.front().size - 1) * stride + inner));
      strided_copy(scratch.data(), out + static_cast<std::int64_t>(first) * axis.out_stride, part,
                   block_);
    }
  }

  /// Reads many stretches that lie far apart side by side, so that a transposition has whole
  /// cache lines to write.
  void read_packed(std::size_t d, std::uint64_t offset, std::byte* out) const {
    std::vector<CopyAxis> part(axes_.begin() + static_cast<std::ptrdiff_t>(d), axes_.end());
    const CopyAxis axis = part.front();
    const std::uint64_t inner = spans_[d + 1];
    // An odd number of cache lines, or the stretches would share a few sets of the cache.
    const std::uint64_t pitch = (divide_up(inner, 64) | 1U) * 64;
    const std::uint64_t step =
        std::bit_floor(std::min<std::uint64_t>(largest_span / pitch, requests_per_batch));
    const Scratch scratch(std::min(step, axis.size) * pitch);
    std::vector<ReadRequest> requests;
    for (std::uint64_t first = 0; first < axis.size; first += step) {
      part.front() = {std::min(step, axis.size - first), static_cast<std::int64_t>(pitch),
                      axis.out_stride};
      requests.clear();
      for (std::uint64_t index = 0; index < part.front().size; ++index) {
        requests.push_back({offset + (first + index) * magnitude(axis.in_stride),
                            scratch.span().subspan(index * pitch, inner)});
      }
      source_.read(requests);
      strided_copy(scratch.data(), out + static_cast<std::int64_t>(first) * axis.out_stride, part,
                   block_);
    }
  }

  const Source& source_;
  const std::vector<CopyAxis>& axes_;
  std::uint64_t block_;
  /// The bytes from first to last that the axes from each one inwards cover.
  std::vector<std::uint64_t> spans_;
  std::size_t merged_from_;
  std::vector<ReadRequest> batch_;
};

}  // namespace

Range footprint(const CopyPlan& plan, std::uint64_t origin) {
  Range range{origin, plan.block};
  for (const CopyAxis& axis : plan.axes) {
    const std::uint64_t reach = checked_mul(axis.size - 1, magnitude(axis.in_stride));
    range.size = checked_add(range.size, reach);
    if (axis.in_stride >= 0) continue;
    if (reach > range.offset) fail(ErrorCode::corrupt, "its view starts before its storage does");
    range.offset -= reach;
  }
  return range;
}

std::optional<Extent> footprint_of(const Tensor& tensor) {
  auto layout = tensor.layout();
  if (!layout || tensor.bytes() == 0) return std::nullopt;
  const CopyPlan plan =
      plan_gather(tensor.shape(), layout->strides, dtype_bits(tensor.dtype()) / 8);
  return Extent{std::move(layout->source), footprint(plan, layout->offset)};
}

void gather(const Source& source, std::uint64_t origin, CopyPlan plan, std::byte* out) {
  const Range range = footprint(plan, origin);
  if (const auto bytes = view_stored(source, range)) {
    strided_copy(bytes->span.data() + (origin - range.offset), out, plan.axes, plan.block);
    return;
  }
  // Walk the source forwards, whatever order that gives the output.
  for (CopyAxis& axis : plan.axes) {
    if (axis.in_stride >= 0) continue;
    out += static_cast<std::int64_t>(axis.size - 1) * axis.out_stride;
    axis = {axis.size, -axis.in_stride, -axis.out_stride};
  }
  std::ranges::sort(plan.axes, std::greater(), &CopyAxis::in_stride);
  std::uint64_t merge_gap = source.hints().merge_gap;
  const bool is_scattered = !plan.axes.empty() && range.size >= largest_span / 2;
  if (is_scattered && profile_of(source, range).reads_in_flight > 0)
    merge_gap = std::max(merge_gap, device_merge_gap);
  Gatherer(source, plan, merge_gap).run(range.offset, out);
}

}  // namespace tensorkeep
