#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "core/base/dtype_names.hpp"
#include "core/kernels/codes.hpp"
#include "core/tensor/text_tensor.hpp"
#include "models/config/editable_json.hpp"
#include "models/schemes/encoders.hpp"
#include "transforms/views/packed_tensor.hpp"

namespace tensorkeep::quant {
namespace {

constexpr std::size_t mx_block = 32;

// The quantiles of a normal distribution, from the QLoRA paper.
constexpr std::array<float, 16> nf4_levels{-1.0F,
                                           -0.6961928009986877F,
                                           -0.5250730514526367F,
                                           -0.39491748809814453F,
                                           -0.28444138169288635F,
                                           -0.18477343022823334F,
                                           -0.09105003625154495F,
                                           0.0F,
                                           0.07958029955625534F,
                                           0.16093020141124725F,
                                           0.24611230194568634F,
                                           0.33791524171829224F,
                                           0.44070982933044434F,
                                           0.5626170039176941F,
                                           0.7229568362236023F,
                                           1.0F};
constexpr std::array<float, 15> e2m1_levels{-6,   -4, -3,   -2, -1.5F, -1, -0.5F, 0,
                                            0.5F, 1,  1.5F, 2,  3,     4,  6};

struct Rounded {
  std::vector<float> scales;
  std::vector<std::uint8_t> codes;
  std::vector<float> errors;

  Rounded(std::span<const float> values, std::vector<float> given, std::span<const float> levels)
      : scales(std::move(given)), codes(values.size()), errors(scales.size()) {
    nearest_levels(values, values.size() / scales.size(), scales.data(), levels, codes.data(),
                   errors.data());
  }

  Loss loss(std::span<const float> values) const {
    Loss loss = loss_between(values, values.data());
    for (const float error : errors) loss.squared_error += error;
    return loss;
  }
};

std::vector<float> maxima_of(std::span<const float> values, std::size_t size) {
  std::vector<float> maxima(values.size() / size);
  raise_maxima(values, size, maxima.data());
  return maxima;
}

/// The standard's scale can clip the largest value, so twice that competes with it.
Rounded round_to_mxfp4(std::span<const float> values) {
  std::vector<float> scales = maxima_of(values, mx_block);
  for (float& scale : scales) {
    const std::uint32_t exponent = std::bit_cast<std::uint32_t>(scale) >> 23U;
    scale = std::bit_cast<float>((std::clamp(exponent, 3U, 254U) - 2) << 23U);
  }
  Rounded best(values, scales, e2m1_levels);
  for (float& scale : scales) scale *= 2;
  const Rounded wider(values, scales, e2m1_levels);
  for (std::size_t group = 0; group < scales.size(); ++group) {
    if (wider.errors[group] >= best.errors[group]) continue;
    best.errors[group] = wider.errors[group];
    best.scales[group] = scales[group];
    std::copy_n(&wider.codes[group * mx_block], mx_block, &best.codes[group * mx_block]);
  }
  return best;
}

}  // namespace

std::vector<NamedTensor> encode_nf4(const Tensor& weight, const Tally& tally) {
  const auto codes = [](std::uint64_t /*first*/, std::span<float> in, std::byte* out) {
    const Rounded rounded(in, maxima_of(in, nf4_block), nf4_levels);
    for (std::size_t at = 0; at < in.size() / 2; ++at)
      out[at] = static_cast<std::byte>(rounded.codes[2 * at] << 4U | rounded.codes[2 * at + 1]);
    return rounded.loss(in);
  };
  const auto scales = [](std::uint64_t /*first*/, std::span<float> in, std::byte* out) {
    const std::vector<float> maxima = maxima_of(in, nf4_block);
    std::memcpy(out, maxima.data(), maxima.size() * sizeof(float));
    return Loss();
  };
  const std::uint64_t count = weight.type().elements();
  const DType dtype = dtype_bits(weight.dtype()) == 16 ? weight.dtype() : DType::f32;
  const EditableJson state{{"quant_type", "nf4"},
                           {"blocksize", nf4_block},
                           {"dtype", framework_name(dtype)},
                           {"shape", weight.shape()}};
  return {{".weight", encoded_tensor({DType::u8, {count / 2, 1}}, weight,
                                     {nf4_block, nf4_block / 2, codes}, tally)},
          {".weight.absmax", encoded_tensor({DType::f32, {count / nf4_block}}, weight,
                                            {nf4_block, sizeof(float), scales}, nullptr)},
          {".weight.quant_map", float_tensor({nf4_levels.begin(), nf4_levels.end()})},
          {".weight.quant_state.bitsandbytes__nf4", text_tensor(json_text(state))}};
}

std::vector<NamedTensor> encode_mxfp4(const Tensor& weight, const Tally& tally) {
  const auto codes = [](std::uint64_t /*first*/, std::span<float> in, std::byte* out) {
    const Rounded rounded = round_to_mxfp4(in);
    // From the index of a level to a sign and a magnitude.
    const auto code = [&](std::size_t at) {
      return rounded.codes[at] < 7 ? 15 - rounded.codes[at] : rounded.codes[at] - 7;
    };
    for (std::size_t at = 0; at < in.size() / 2; ++at)
      out[at] = static_cast<std::byte>(code(2 * at) | code(2 * at + 1) << 4);
    return rounded.loss(in);
  };
  const auto scales = [](std::uint64_t /*first*/, std::span<float> in, std::byte* out) {
    for (const float scale : round_to_mxfp4(in).scales)
      *out++ = static_cast<std::byte>(std::bit_cast<std::uint32_t>(scale) >> 23U);
    return Loss();
  };
  const Shape& shape = weight.shape();
  return {{".weight_packed", encoded_tensor({DType::u8, {shape[0], shape[1] / 2}}, weight,
                                            {mx_block, mx_block / 2, codes}, tally)},
          {".weight_scale", encoded_tensor({DType::u8, {shape[0], shape[1] / mx_block}}, weight,
                                           {mx_block, 1, scales}, nullptr)}};
}

}  // namespace tensorkeep::quant
