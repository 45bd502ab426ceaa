#include "formats/torch/quantized_tensor.hpp"

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "core/base/fail.hpp"
#include "core/base/runs.hpp"
#include "core/base/text.hpp"
#include "tensorkeep/transform.hpp"
#include "transforms/views/packed_tensor.hpp"

namespace tensorkeep::torch {
namespace {

constexpr std::uint64_t chunk_values = 1U << 18;

/// For what F32 alone would round otherwise: scales of F64, and codes of 32 bits.
class WideAffineTensor final : public Tensor::Impl {
 public:
  WideAffineTensor(Tensor codes, Quantizer quantizer)
      : Impl({DType::f32, codes.shape()}),
        quantizer_(std::move(quantizer)),
        inputs_{std::move(codes)} {
    if (!quantizer_.channels) return;
    inputs_.push_back(cast(quantizer_.channels->scales, DType::f64));
    inputs_.push_back(as_floats(quantizer_.channels->zeros));
  }

  void read(const Box& box, std::span<std::byte> out) const override {
    const std::uint64_t count = element_count(box.size);
    std::byte* next = out.data();
    for (std::uint64_t done = 0; done < count; done += chunk_values) {
      for_each_box(box.size, done, std::min(chunk_values, count - done), [&](Box chunk) {
        for (std::size_t d = 0; d < chunk.start.size(); ++d) chunk.start[d] += box.start[d];
        const std::vector<float> values = quantizer_.channels ? by_channel(chunk) : as_one(chunk);
        std::memcpy(next, values.data(), values.size() * sizeof(float));
        next += values.size() * sizeof(float);
      });
    }
  }

  TensorInputs inputs() const override {
    return TensorInputs::of(inputs_, TensorInputs::Use::in_step);
  }

 private:
  template <class T>
  static std::vector<T> values_in(const Tensor& tensor, const Box& box) {
    std::vector<T> values(element_count(box.size));
    tensor.read(box, std::as_writable_bytes(std::span(values)));
    return values;
  }

  std::vector<float> as_one(const Box& box) const {
    const auto codes = values_in<std::uint32_t>(inputs_[0], box);
    const auto zero = static_cast<std::uint32_t>(quantizer_.zero);
    const auto scale = static_cast<float>(quantizer_.scale);
    std::vector<float> values(codes.size());
    // The difference wraps around in 32 bits.
    for (std::size_t at = 0; at < codes.size(); ++at)
      values[at] = static_cast<float>(static_cast<std::int32_t>(codes[at] - zero)) * scale;
    return values;
  }

  std::vector<float> by_channel(const Box& box) const {
    const std::size_t axis = quantizer_.channels->axis;
    const Box channels{{box.start[axis]}, {box.size[axis]}};
    const auto scales = values_in<double>(inputs_[1], channels);
    const auto zeros = values_in<float>(inputs_[2], channels);
    auto values = values_in<float>(as_floats(inputs_[0]), box);
    const auto run = static_cast<std::size_t>(dense_strides(box.size, 1)[axis]);
    for (float* value = values.data(); value != values.data() + values.size();) {
      for (std::size_t channel = 0; channel < scales.size(); ++channel, value += run) {
        for (std::size_t at = 0; at < run; ++at)
          value[at] =
              static_cast<float>(static_cast<double>(value[at] - zeros[channel]) * scales[channel]);
      }
    }
    return values;
  }

  Quantizer quantizer_;
  std::vector<Tensor> inputs_;
};

void check_channels(const Quantizer::Channels& channels, const Shape& shape) {
  const auto& [scales, zeros, axis] = channels;
  if (axis < shape.size() && scales.shape() == Shape{shape[axis]} &&
      zeros.shape() == scales.shape() && is_wide_float(scales.dtype()))
    return;
  fail_damaged("its scales {} and zero points {} do not fit axis {} of its shape {}",
               format_shape(scales.shape()), format_shape(zeros.shape()), axis,
               format_shape(shape));
}

}  // namespace

Tensor dequantized(Tensor codes, Quantizer quantizer) {
  const Shape shape = codes.shape();
  if (quantizer.channels) check_channels(*quantizer.channels, shape);
  if (shape.empty()) return reshape(dequantized(reshape(codes, {1}), std::move(quantizer)), {});
  if (element_count(shape) == 0) return memory_tensor({DType::f32, shape}, {});
  if (quantizer.channels || codes.dtype() == DType::i32)
    return Tensor(std::make_shared<WideAffineTensor>(std::move(codes), std::move(quantizer)));
  const auto single = [&](float value) {
    return reshape(float_tensor({value}), Shape(shape.size(), 1));
  };
  return packed_tensor({DType::f32, shape}, {std::move(codes)},
                       Scaling{single(static_cast<float>(quantizer.scale)), shape,
                               single(static_cast<float>(quantizer.zero))});
}

}  // namespace tensorkeep::torch
