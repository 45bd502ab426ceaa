#include "core/tensor/run_tensor.hpp"

#include "core/base/fail.hpp"
#include "core/base/runs.hpp"

namespace tensorkeep {

void RunTensor::read(const Box& box, std::span<std::byte> out) const {
  const unsigned bits = dtype_bits(type().dtype);
  for_each_run(type().shape, box, [&](std::uint64_t first, std::uint64_t count) {
    if (first * bits % 8 != 0 || count * bits % 8 != 0) {
      throw make_error(ErrorCode::invalid_argument,
                       "a slice of {} values must start and end on whole bytes",
                       dtype_name(type().dtype))
          .known_as("the slice does not end up at a byte boundary");
    }
    read_run(first, count, out.first(count * bits / 8));
    out = out.subspan(count * bits / 8);
  });
}

}  // namespace tensorkeep
