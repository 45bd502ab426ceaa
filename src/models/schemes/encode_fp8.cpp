#include <algorithm>
#include <utility>

#include "core/kernels/cast.hpp"
#include "core/kernels/codes_float.hpp"
#include "models/schemes/encoders.hpp"
#include "models/schemes/maxima.hpp"

namespace tensorkeep::quant {
namespace {

// The smallest scale is one that the dtype holds, and that has an inverse.
float fp8_scale(float largest) { return std::max(0x1p-100F, largest / 448); }
float fp8_scale_in_f16(float largest) { return std::max(0x1p-20F, largest / 448); }

}  // namespace

Fp8Weight::Fp8Weight(std::string name, Tensor weight, std::uint64_t rows, std::uint64_t columns,
                     DType dtype)
    : weight_(std::move(weight)),
      rows_(rows),
      columns_(columns),
      scales_(scales_from_maxima({std::move(name), weight_},
                                 {dtype, {weight_.shape()[0] / rows, weight_.shape()[1] / columns}},
                                 dtype == DType::f16 ? fp8_scale_in_f16 : fp8_scale)) {}

Tensor Fp8Weight::codes(const Tally& tally) const {
  const std::uint64_t width = weight_.shape()[1];
  const auto encode = [*this](std::uint64_t row, std::span<float> in, std::byte* out) {
    std::vector<std::byte> stored(scales_.bytes() / scales_.shape()[0]);
    std::vector<float> scales(scales_.shape()[1]);
    Loss loss;
    for (; !in.empty(); ++row) {
      scales_.read_bytes(row / rows_ * stored.size(), stored);
      cast_elements(scales_.dtype(), stored.data(), DType::f32,
                    reinterpret_cast<std::byte*>(scales.data()), scales.size());
      for (const float scale : scales) {
        loss += round_to_e4m3(in.first(columns_), scale, out);
        in = in.subspan(columns_);
        out += columns_;
      }
    }
    return loss;
  };
  return encoded_tensor({DType::f8_e4m3, weight_.shape()}, weight_,
                        {width, width, encode, {scales_}}, tally);
}

}  // namespace tensorkeep::quant
