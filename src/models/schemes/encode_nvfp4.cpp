#include <algorithm>

#include "core/kernels/codes_float.hpp"
#include "models/schemes/encoders.hpp"
#include "models/schemes/maxima.hpp"
#include "tensorkeep/transform.hpp"

namespace tensorkeep::quant {
namespace {

/// The largest value becomes the largest code times the largest scale.
float global_scale_of(float largest) {
  return largest > 0 ? 6 * 448 / std::max(largest, 0x1p-100F) : 1;
}

float only_value(const Tensor& tensor) {
  float value = 0;
  tensor.read_bytes(0, std::as_writable_bytes(std::span(&value, 1)));
  return value;
}

}  // namespace

Tensor nvfp4_global_scale(std::span<const NamedTensor> weights) {
  const TensorType one{DType::f32, {1, 1}};
  std::vector<Piece> maxima;
  for (const NamedTensor& weight : weights) {
    maxima.push_back({{0, maxima.size()},
                      scales_from_maxima(weight, one, [](float largest) { return largest; })});
  }
  const Tensor row = assemble({DType::f32, {1, weights.size()}}, std::move(maxima));
  return reinterpret(scales_from_maxima({weights.front().name, row}, one, global_scale_of),
                     {DType::f32, {1}});
}

std::vector<NamedTensor> encode_nvfp4(const Tensor& weight, const Tensor& global_scale,
                                      const Tally& tally) {
  // Keeping the scales would take memory in proportion to the model, so they are found twice.
  const auto codes = [global_scale](std::uint64_t /*first*/, std::span<float> in, std::byte* out) {
    std::vector<std::byte> scales(in.size() / nvfp4_block);
    return round_to_nvfp4(in, only_value(global_scale), scales.data(), out);
  };
  const auto scales = [global_scale](std::uint64_t /*first*/, std::span<float> in, std::byte* out) {
    return round_to_nvfp4(in, only_value(global_scale), out, nullptr);
  };
  const Shape& shape = weight.shape();
  return {
      {".weight_packed",
       encoded_tensor({DType::u8, {shape[0], shape[1] / 2}}, weight,
                      {nvfp4_block, nvfp4_block / 2, codes, {global_scale}}, tally)},
      {".weight_scale", encoded_tensor({DType::f8_e4m3, {shape[0], shape[1] / nvfp4_block}}, weight,
                                       {nvfp4_block, 1, scales, {global_scale}}, nullptr)},
      {".weight_global_scale", global_scale}};
}

}  // namespace tensorkeep::quant
