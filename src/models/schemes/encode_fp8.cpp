#include <algorithm>
#include <mutex>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/kernels/cast.hpp"
#include "core/kernels/codes.hpp"
#include "core/tensor/first_pass.hpp"
#include "models/schemes/encoders.hpp"

namespace tensorkeep::quant {
namespace {

constexpr float largest_e4m3 = 448;

std::byte* bytes_of(float* values) { return reinterpret_cast<std::byte*>(values); }

/// Takes each block's largest magnitude to the largest E4M3 value.
class Fp8Scales final : public Reducer {
 public:
  Fp8Scales(const TensorType& weight, const TensorType& scales)
      : from_(weight.dtype),
        to_(scales.dtype),
        width_(weight.shape[1]),
        across_(scales.shape[1]),
        rows_(weight.shape[0] / scales.shape[0]),
        maxima_(scales.elements()) {}

  void add(Range elements, std::span<const std::byte> values) override {
    const std::uint64_t first_row = elements.offset / width_;
    const std::uint64_t end_row = elements.exclusive_end() / width_;
    const std::uint64_t first_block = first_row / rows_;
    const std::uint64_t row_bytes = width_ * dtype_bits(from_) / 8;
    std::vector<float> found((divide_up(end_row, rows_) - first_block) * across_);
    std::vector<float> floats(width_);
    for (std::uint64_t row = first_row; row < end_row; ++row) {
      cast_elements(from_, &values[(row - first_row) * row_bytes], DType::f32,
                    bytes_of(floats.data()), width_);
      raise_maxima(floats, width_ / across_, &found[(row / rows_ - first_block) * across_]);
    }
    // Another thread may have other rows of the same blocks.
    const std::scoped_lock lock(mutex_);
    float* known = &maxima_[first_block * across_];
    for (std::size_t at = 0; at < found.size(); ++at) known[at] = std::max(known[at], found[at]);
  }

  void finish(std::span<std::byte> out) override {
    // The smallest scale is one that the dtype holds, and that has an inverse.
    const float least = to_ == DType::f16 ? 0x1p-20F : 0x1p-100F;
    for (float& each : maxima_) each = std::max(least, each / largest_e4m3);
    cast_elements(DType::f32, bytes_of(maxima_.data()), to_, out.data(), maxima_.size());
  }

 private:
  DType from_;
  DType to_;
  std::uint64_t width_;
  /// The number of blocks in a row, and of rows in a block.
  std::uint64_t across_;
  std::uint64_t rows_;
  std::mutex mutex_;
  std::vector<float> maxima_;
};

Tensor fp8_scales(std::string name, const Tensor& weight, const TensorType& type) {
  const auto start = [of = weight.type(), type] { return std::make_unique<Fp8Scales>(of, type); };
  return reduced_tensor(type, {std::move(name), weight, weight.shape()[1], start});
}

}  // namespace

Fp8Weight::Fp8Weight(std::string name, Tensor weight, std::uint64_t rows, std::uint64_t columns,
                     DType dtype)
    : weight_(std::move(weight)),
      rows_(rows),
      columns_(columns),
      scales_(fp8_scales(std::move(name), weight_,
                         {dtype, {weight_.shape()[0] / rows, weight_.shape()[1] / columns}})) {}

Tensor Fp8Weight::codes(const Tally& tally) const {
  const std::uint64_t width = weight_.shape()[1];
  const auto encode = [*this, width](std::uint64_t row, std::span<float> in, std::byte* out) {
    std::vector<float> scales(scales_.shape()[1]);
    std::vector<float> inverses(scales.size());
    std::vector<float> scaled(width);
    // The stored scales pass through the memory of the inverses.
    const std::span stored(bytes_of(inverses.data()), scales_.bytes() / scales_.shape()[0]);
    Loss loss;
    for (; !in.empty(); in = in.subspan(width), out += width, ++row) {
      scales_.read_bytes(row / rows_ * stored.size(), stored);
      cast_elements(scales_.dtype(), stored.data(), DType::f32, bytes_of(scales.data()),
                    scales.size());
      std::ranges::transform(scales, inverses.begin(), [](float scale) { return 1 / scale; });
      std::ranges::copy(in.first(width), scaled.begin());
      scale_groups(scaled, {.size = columns_, .scales = inverses.data()});
      cast_elements(DType::f32, bytes_of(scaled.data()), DType::f8_e4m3, out, width);
      cast_elements(DType::f8_e4m3, out, DType::f32, bytes_of(scaled.data()), width);
      scale_groups(scaled, {.size = columns_, .scales = scales.data()});
      loss += loss_between(in.first(width), scaled.data());
    }
    return loss;
  };
  return encoded_tensor({DType::f8_e4m3, weight_.shape()}, weight_,
                        {width, width, encode, {scales_}}, tally);
}

}  // namespace tensorkeep::quant
