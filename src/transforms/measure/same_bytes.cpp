#include "transforms/measure/same_bytes.hpp"

#include <algorithm>
#include <cstring>

#include "core/base/arithmetic.hpp"
#include "core/base/memory.hpp"

namespace tensorkeep {

bool have_same_bytes(const Tensor& left, const Tensor& right) {
  if (left.type() != right.type()) return false;
  constexpr std::uint64_t strip_bytes = 2 * mib;
  const Scratch scratch(2 * strip_bytes);
  for (std::uint64_t done = 0; done < left.bytes(); done += strip_bytes) {
    const std::uint64_t size = std::min(strip_bytes, left.bytes() - done);
    left.read_bytes(done, scratch.span().first(size));
    right.read_bytes(done, scratch.span().subspan(size, size));
    if (std::memcmp(scratch.data(), scratch.data() + size, size) != 0) return false;
  }
  return true;
}

}  // namespace tensorkeep
