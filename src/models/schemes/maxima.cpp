#include "models/schemes/maxima.hpp"

#include <algorithm>
#include <cmath>
#include <mutex>

#include "core/base/arithmetic.hpp"
#include "core/base/fail.hpp"
#include "core/kernels/cast.hpp"
#include "core/kernels/codes_float.hpp"
#include "core/tensor/first_pass.hpp"
#include "transforms/views/weighted_sum.hpp"

namespace tensorkeep::quant {
namespace {

class BlockMaxima final : public Reducer {
 public:
  BlockMaxima(const TensorType& matrix, const TensorType& grid, float (*scale_of)(float))
      : from_(matrix.dtype),
        to_(grid.dtype),
        width_(matrix.shape[1]),
        across_(grid.shape[1]),
        rows_(matrix.shape[0] / grid.shape[0]),
        scale_of_(scale_of),
        maxima_(grid.elements()) {}

  void add(Range elements, std::span<const std::byte> values) override {
    const std::uint64_t first_row = elements.offset / width_;
    const std::uint64_t end_row = elements.exclusive_end() / width_;
    const std::uint64_t first_block = first_row / rows_;
    const std::uint64_t run_bytes = width_ / across_ * dtype_bits(from_) / 8;
    std::vector<float> found((divide_up(end_row, rows_) - first_block) * across_);
    for (std::uint64_t row = first_row; row < end_row; ++row) {
      for (float& own : std::span(found).subspan((row / rows_ - first_block) * across_, across_)) {
        const float largest = largest_magnitude(from_, values.first(run_bytes));
        if (!std::isfinite(largest)) {
          fail(ErrorCode::corrupt,
               "it holds NaN or infinite values, so the model is broken. `inspect --stats` counts "
               "them; use an earlier checkpoint");
        }
        own = std::max(own, largest);
        values = values.subspan(run_bytes);
      }
    }
    // Another thread may have other rows of the same blocks.
    const std::scoped_lock lock(mutex_);
    float* known = &maxima_[first_block * across_];
    for (std::size_t at = 0; at < found.size(); ++at) known[at] = std::max(known[at], found[at]);
  }

  void finish(std::span<std::byte> out) override {
    std::ranges::transform(maxima_, maxima_.begin(), scale_of_);
    cast_elements(DType::f32, reinterpret_cast<const std::byte*>(maxima_.data()), to_, out.data(),
                  maxima_.size());
  }

 private:
  DType from_;
  DType to_;
  std::uint64_t width_;
  /// The number of blocks in a row, and of rows in a block.
  std::uint64_t across_;
  std::uint64_t rows_;
  float (*scale_of_)(float);
  std::mutex mutex_;
  std::vector<float> maxima_;
};

}  // namespace

Tensor scales_from_maxima(const NamedTensor& matrix, const TensorType& grid,
                          float (*scale_of)(float largest)) {
  const Tensor values = exact_values(matrix.tensor);
  const auto start = [of = values.type(), grid, scale_of] {
    return std::make_unique<BlockMaxima>(of, grid, scale_of);
  };
  return reduced_tensor(grid, {matrix.name, values, values.shape()[1], start});
}

}  // namespace tensorkeep::quant
