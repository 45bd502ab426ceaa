#include <algorithm>
#include <atomic>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/workers.hpp"
#include "core/kernels/cast.hpp"
#include "core/kernels/codes.hpp"
#include "models/schemes/encoders.hpp"

namespace tensorkeep::quant {
namespace {

constexpr float largest_e4m3 = 448;
constexpr std::uint64_t strip_values = 256 * kib;
constexpr std::uint64_t task_values = 4 * mib;

std::byte* bytes_of(float* values) { return reinterpret_cast<std::byte*>(values); }

}  // namespace

Fp8Weight::Fp8Weight(Tensor weight, std::uint64_t rows, std::uint64_t columns, DType dtype)
    : weight_(std::move(weight)),
      rows_(rows),
      columns_(columns),
      scales_type_{dtype, {weight_.shape()[0] / rows, weight_.shape()[1] / columns}},
      scales_(allocate(scales_type_.bytes())) {}

Tensor Fp8Weight::scales() const { return memory_tensor(scales_type_, Bytes::of(scales_)); }

Tensor Fp8Weight::codes(const Tally& tally) const {
  const std::uint64_t width = weight_.shape()[1];
  const auto encode = [*this, width](std::uint64_t row, std::span<float> in, std::byte* out) {
    std::vector<float> scales(scales_type_.shape[1]);
    std::vector<float> inverses(scales.size());
    std::vector<float> scaled(width);
    const std::uint64_t row_bytes = byte_size(scales_type_.dtype, Shape{scales.size()});
    Loss loss;
    for (; !in.empty(); in = in.subspan(width), out += width, ++row) {
      cast_elements(scales_type_.dtype, &scales_.span[row / rows_ * row_bytes], DType::f32,
                    bytes_of(scales.data()), scales.size());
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
  return encoded_tensor({DType::f8_e4m3, weight_.shape()}, weight_, {width, width, encode}, tally);
}

void Fp8Weight::find_scales(std::uint64_t first_row, std::uint64_t rows) const {
  const std::uint64_t width = weight_.shape()[1];
  const std::uint64_t across = scales_type_.shape[1];
  const std::uint64_t step = std::max<std::uint64_t>(1, strip_values / width);
  std::vector<float> scales(rows / rows_ * across);
  std::vector<float> strip(std::min(step, rows) * width);
  for (std::uint64_t row = 0; row < rows; ++row) {
    if (row % step == 0)
      read_floats(weight_, (first_row + row) * width,
                  std::span(strip).first(std::min(step, rows - row) * width));
    raise_maxima(std::span(strip).subspan(row % step * width, width), columns_,
                 &scales[row / rows_ * across]);
  }
  // The smallest scale is one that the dtype holds, and that has an inverse.
  const float least = scales_type_.dtype == DType::f16 ? 0x1p-20F : 0x1p-100F;
  for (float& scale : scales) scale = std::max(least, scale / largest_e4m3);
  cast_elements(DType::f32, bytes_of(scales.data()), scales_type_.dtype,
                &scales_.span[byte_size(scales_type_.dtype, Shape{first_row / rows_, across})],
                scales.size());
}

void Fp8Weight::find_scales(const std::vector<std::pair<std::string, Fp8Weight>>& weights,
                            const TransferOptions& options) {
  struct Task {
    std::size_t weight;
    Range rows;
  };
  std::vector<Task> tasks;
  for (std::size_t index = 0; index < weights.size(); ++index) {
    const Fp8Weight& each = weights[index].second;
    const Shape& shape = each.weight_.shape();
    const std::uint64_t step = round_up(divide_up(task_values, shape[1]), each.rows_);
    for (std::uint64_t row = 0; row < shape[0]; row += step)
      tasks.push_back({index, {row, std::min(step, shape[0] - row)}});
  }
  if (tasks.empty()) return;
  std::atomic<std::size_t> next{0};
  run_workers(worker_count(options.threads, weights.front().second.weight_.depth()),
              [&](unsigned worker, const std::atomic<bool>& stop) {
                for (std::size_t at = next++; at < tasks.size() && !stop; at = next++) {
                  if (worker == 0 && options.progress) options.progress(0, 0);
                  const auto& named = weights[tasks[at].weight];
                  with_tensor(named.first, [&] {
                    named.second.find_scales(tasks[at].rows.offset, tasks[at].rows.size);
                  });
                }
              });
}

}  // namespace tensorkeep::quant
