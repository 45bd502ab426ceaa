#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "core/base/runs.hpp"
#include "tensorkeep/tensor.hpp"

// For views that work through a box in strips. `first` counts row-major elements within `frame`.
namespace tensorkeep {

/// Covers a run within `frame` with boxes of the tensor that `frame` is a box of.
inline void for_each_box_within(const Box& frame, std::uint64_t first, std::uint64_t count,
                                const std::function<void(const Box&)>& visit) {
  for_each_box(frame.size, first, count, [&](Box box) {
    for (std::size_t d = 0; d < box.start.size(); ++d) box.start[d] += frame.start[d];
    visit(box);
  });
}

/// Fills `out` with such a run of a tensor whose elements are whole bytes.
inline void read_within(const Tensor& tensor, const Box& frame, std::uint64_t first,
                        std::span<std::byte> out) {
  const std::uint64_t element = dtype_bits(tensor.dtype()) / 8;
  for_each_box_within(frame, first, out.size() / element, [&](const Box& part) {
    const std::uint64_t size = element_count(part.size) * element;
    tensor.read(part, out.first(size));
    out = out.subspan(size);
  });
}

}  // namespace tensorkeep
