#include "kernels/strided_copy.hpp"

#include <algorithm>
#include <cstring>

#include "base/arithmetic.hpp"

namespace tensorkeep {
namespace {

/// `Block` is a constant for the common sizes, so that each `memcpy` is one move; 0 means any.
template <std::size_t Block>
void copy_plane(const std::byte* in, std::byte* out, const CopyAxis rows, const CopyAxis columns,
                std::uint64_t block) {
  // When the input runs down the rows, narrow bands reuse each cache line that they touch.
  constexpr std::int64_t transposing_band = 16;
  const auto width = static_cast<std::int64_t>(columns.size);
  const auto height = static_cast<std::int64_t>(rows.size);
  const bool transposing = height > 1 && magnitude(rows.in_stride) < magnitude(columns.in_stride);
  const std::int64_t band = transposing ? transposing_band : width;
  for (std::int64_t first = 0; first < width; first += band) {
    const std::int64_t last = std::min(width, first + band);
    for (std::int64_t row = 0; row < height; ++row) {
      for (std::int64_t column = first; column < last; ++column) {
        std::memcpy(out + row * rows.out_stride + column * columns.out_stride,
                    in + row * rows.in_stride + column * columns.in_stride,
                    Block == 0 ? block : Block);
      }
    }
  }
}

auto plane_copier(std::uint64_t block) {
  switch (block) {
    case 1:
      return copy_plane<1>;
    case 2:
      return copy_plane<2>;
    case 4:
      return copy_plane<4>;
    case 8:
      return copy_plane<8>;
    default:
      return copy_plane<0>;
  }
}

template <class Word, class Swap>
void swap_words(std::span<std::byte> bytes, Swap swap) {
  for (std::size_t at = 0; at + sizeof(Word) <= bytes.size(); at += sizeof(Word)) {
    Word word;
    std::memcpy(&word, bytes.data() + at, sizeof word);
    word = swap(word);
    std::memcpy(bytes.data() + at, &word, sizeof word);
  }
}

}  // namespace

CopyPlan plan_gather(std::span<const std::uint64_t> sizes, std::span<const std::int64_t> strides,
                     std::uint64_t element) {
  CopyPlan plan{{}, element};
  auto out_stride = static_cast<std::int64_t>(element);
  for (std::size_t d = sizes.size(); d-- > 0;) {
    if (sizes[d] == 1) continue;
    CopyAxis* inner = plan.axes.empty() ? nullptr : &plan.axes.back();
    if (inner == nullptr && strides[d] == out_stride) {
      plan.block *= sizes[d];
    } else if (inner != nullptr &&
               strides[d] == inner->in_stride * static_cast<std::int64_t>(inner->size)) {
      inner->size *= sizes[d];
    } else {
      plan.axes.push_back({sizes[d], strides[d], out_stride});
    }
    out_stride *= static_cast<std::int64_t>(sizes[d]);
  }
  std::ranges::reverse(plan.axes);
  return plan;
}

void strided_copy(const std::byte* in, std::byte* out, std::span<const CopyAxis> axes,
                  std::uint64_t block) {
  if (axes.size() <= 2) {
    constexpr CopyAxis single{1, 0, 0};
    plane_copier(block)(in, out, axes.size() == 2 ? axes.front() : single,
                        axes.empty() ? single : axes.back(), block);
    return;
  }
  const CopyAxis& outer = axes.front();
  for (std::int64_t index = 0; index < static_cast<std::int64_t>(outer.size); ++index) {
    strided_copy(in + index * outer.in_stride, out + index * outer.out_stride, axes.subspan(1),
                 block);
  }
}

void swap_bytes(std::span<std::byte> bytes, std::size_t width) {
  if (width == 2) swap_words<std::uint16_t>(bytes, [](auto w) { return __builtin_bswap16(w); });
  if (width == 4) swap_words<std::uint32_t>(bytes, [](auto w) { return __builtin_bswap32(w); });
  if (width == 8) swap_words<std::uint64_t>(bytes, [](auto w) { return __builtin_bswap64(w); });
}

}  // namespace tensorkeep
