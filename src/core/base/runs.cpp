#include "core/base/runs.hpp"

#include <algorithm>

namespace tensorkeep {

std::vector<std::int64_t> dense_strides(const Shape& shape, std::uint64_t unit) {
  std::vector<std::int64_t> strides(shape.size(), 0);
  if (element_count(shape) == 0) return strides;
  for (std::size_t d = shape.size(); d-- > 0;) {
    strides[d] = static_cast<std::int64_t>(unit);
    unit *= shape[d];
  }
  return strides;
}

void for_each_box(const Shape& shape, std::uint64_t first, std::uint64_t count,
                  const std::function<void(const Box&)>& visit) {
  Box box = Box::whole(shape);
  while (count > 0) {
    // Grow outwards from the innermost dimension for as long as the box spans it whole.
    std::uint64_t position = first;
    std::uint64_t taken = 1;
    bool growing = true;
    for (std::size_t d = shape.size(); d-- > 0;) {
      box.start[d] = position % shape[d];
      position /= shape[d];
      box.size[d] = growing ? std::min(count / taken, shape[d] - box.start[d]) : 1;
      taken *= box.size[d];
      growing = growing && box.size[d] == shape[d];
    }
    visit(box);
    first += taken;
    count -= taken;
  }
}

void for_each_run(const Shape& shape, const Box& box,
                  const std::function<void(std::uint64_t, std::uint64_t)>& visit) {
  struct Outer {
    std::uint64_t size;
    std::uint64_t stride;
  };
  std::vector<Outer> outer;  // innermost first
  std::uint64_t origin = 0;
  std::uint64_t length = 1;
  std::uint64_t stride = 1;
  for (std::size_t d = shape.size(); d-- > 0;) {
    origin += box.start[d] * stride;
    if (length == stride) {
      length *= box.size[d];
    } else if (box.size[d] > 1) {
      outer.push_back({box.size[d], stride});
    }
    stride *= shape[d];
  }
  const std::uint64_t runs = element_count(box.size) / length;
  for (std::uint64_t run = 0; run < runs; ++run) {
    std::uint64_t first = origin;
    std::uint64_t rest = run;
    for (const Outer& dimension : outer) {
      first += rest % dimension.size * dimension.stride;
      rest /= dimension.size;
    }
    visit(first, length);
  }
}

}  // namespace tensorkeep
