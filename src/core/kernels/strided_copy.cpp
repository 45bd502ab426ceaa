#include "core/kernels/strided_copy.hpp"

#include <algorithm>
#include <cstring>
#include <tuple>
#include <utility>

#include "core/base/arithmetic.hpp"

namespace tensorkeep {
namespace {

template <std::size_t Size>
using WordOf =
    std::tuple_element_t<std::countr_zero(Size),
                         std::tuple<std::uint8_t, std::uint16_t, std::uint32_t, std::uint64_t>>;

/// Transposes a square whose rows are one 128-bit vector each, which every CPU has.
template <class Word>
void transpose_square(const std::byte* in, std::int64_t in_stride, std::byte* out,
                      std::int64_t out_stride) {
  constexpr std::int64_t side = 16 / sizeof(Word);
  using Row [[gnu::vector_size(16)]] = Word;
  const auto zip = []<std::size_t... At>(Row left, Row right, [[maybe_unused]] auto half,
                                         std::index_sequence<At...>) {
    return __builtin_shufflevector(left, right,
                                   (decltype(half)::value * side / 2 + At / 2 + At % 2 * side)...);
  };
  constexpr auto lanes = std::make_index_sequence<side>();
  Row rows[side];
  for (std::int64_t row = 0; row < side; ++row) std::memcpy(&rows[row], in + row * in_stride, 16);
#pragma GCC unroll 4
  for (std::int64_t round = 1; round < side; round *= 2) {
    Row before[side];
    std::memcpy(before, rows, sizeof rows);
#pragma GCC unroll 8
    for (std::int64_t row = 0; row < side / 2; ++row) {
      rows[2 * row] = zip(before[row], before[row + side / 2], std::false_type(), lanes);
      rows[2 * row + 1] = zip(before[row], before[row + side / 2], std::true_type(), lanes);
    }
  }
  for (std::int64_t row = 0; row < side; ++row) std::memcpy(out + row * out_stride, &rows[row], 16);
}

/// `Block` is a constant for the common sizes, so that each `memcpy` is one move; 0 means any.
template <std::size_t Block>
void copy_plane(const std::byte* in, std::byte* out, CopyAxis rows, CopyAxis columns,
                std::uint64_t block) {
  if (rows.size > 1 && magnitude(rows.out_stride) < magnitude(columns.out_stride))
    std::swap(rows, columns);
  // When the input runs down the rows, narrow bands reuse each cache line that they touch.
  constexpr std::int64_t transposing_band = Block == 0 ? 16 : 128 / Block;
  const auto width = static_cast<std::int64_t>(columns.size);
  const auto height = static_cast<std::int64_t>(rows.size);
  const bool transposing = height > 1 && magnitude(rows.in_stride) < magnitude(columns.in_stride);
  const std::int64_t band = transposing ? transposing_band : width;
  for (std::int64_t first = 0; first < width; first += band) {
    const std::int64_t last = std::min(width, first + band);
    const auto from = [&](std::int64_t row, std::int64_t column) {
      return in + row * rows.in_stride + column * columns.in_stride;
    };
    const auto to = [&](std::int64_t row, std::int64_t column) {
      return out + row * rows.out_stride + column * columns.out_stride;
    };
    std::int64_t row = 0;
    if constexpr (Block > 0) {
      constexpr std::int64_t side = 16 / Block;
      const bool has_squares =
          rows.in_stride == Block && columns.out_stride == Block && (last - first) % side == 0;
      for (; has_squares && row + side <= height; row += side) {
        for (std::int64_t column = first; column < last; column += side) {
          transpose_square<WordOf<Block>>(from(row, column), columns.in_stride, to(row, column),
                                          rows.out_stride);
        }
      }
    }
    for (; row < height; ++row) {
      for (std::int64_t column = first; column < last; ++column)
        std::memcpy(to(row, column), from(row, column), Block == 0 ? block : Block);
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
