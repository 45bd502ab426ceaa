#include "tensorkeep/shape.hpp"

#include "core/base/arithmetic.hpp"

namespace tensorkeep {

std::uint64_t element_count(std::span<const std::uint64_t> shape) {
  std::uint64_t count = 1;
  for (const std::uint64_t size : shape) count = checked_mul(count, size);
  return count;
}

std::uint64_t byte_size(DType dtype, std::span<const std::uint64_t> shape) {
  const std::uint64_t count = element_count(shape);
  const auto bits = checked_mul<std::uint64_t>(count, dtype_bits(dtype));
  if (bits % 8 != 0) {
    throw make_error(ErrorCode::invalid_argument, "{} {} values are not a whole number of bytes",
                     count, dtype_name(dtype))
        .known_as("the slice does not end up at a byte boundary");
  }
  return bits / 8;
}

}  // namespace tensorkeep
