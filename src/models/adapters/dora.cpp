#include "models/adapters/dora.hpp"

#include <array>
#include <cmath>
#include <cstring>
#include <mutex>
#include <numeric>

#include "core/base/fail.hpp"
#include "core/tensor/first_pass.hpp"
#include "tensorkeep/transform.hpp"
#include "transforms/views/packed_tensor.hpp"
#include "transforms/views/unrounded.hpp"

namespace tensorkeep::adapters {
namespace {

struct Magnitudes {
  std::uint64_t first_line;
  Tensor values;
};

double sum_of_squares(std::span<const float> values) {
  // Sums of their own, so that the loop vectorises.
  std::array<double, 8> sums{};
  std::size_t at = 0;
  for (; at + sums.size() <= values.size(); at += sums.size()) {
    for (std::size_t lane = 0; lane < sums.size(); ++lane)
      sums[lane] += static_cast<double>(values[at + lane]) * values[at + lane];
  }
  for (const float value : values.subspan(at)) sums[0] += static_cast<double>(value) * value;
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

/// A sum that keeps what each addition rounds off, so that the order of its terms does not show.
class CompensatedSum {
 public:
  void add(double term) {
    const double sum = rounded_ + term;
    const double taken = sum - rounded_;
    lost_ += (rounded_ - (sum - taken)) + (term - taken);
    rounded_ = sum;
  }

  double total() const { return std::isfinite(rounded_) ? rounded_ + lost_ : rounded_; }

 private:
  double rounded_ = 0;
  double lost_ = 0;
};

/// Gives the factor for each row or column: its magnitude over its norm, or 1 if it has none.
class NormReducer final : public Reducer {
 public:
  NormReducer(const Shape& matrix, bool has_columns, std::vector<Magnitudes> magnitudes)
      : width_(matrix[1]),
        has_columns_(has_columns),
        magnitudes_(std::move(magnitudes)),
        squares_(matrix[has_columns ? 1 : 0]) {}

  void add(Range elements, std::span<const std::byte> bytes) override {
    std::vector<float> row(width_);
    std::vector<double> columns(has_columns_ ? width_ : 0);
    for (std::uint64_t at = 0; at < elements.size; at += width_) {
      std::memcpy(row.data(), &bytes[at * sizeof(float)], width_ * sizeof(float));
      if (!has_columns_) squares_[(elements.offset + at) / width_].add(sum_of_squares(row));
      for (std::size_t column = 0; column < columns.size(); ++column)
        columns[column] += static_cast<double>(row[column]) * row[column];
    }
    const std::scoped_lock lock(mutex_);
    for (std::size_t column = 0; column < columns.size(); ++column)
      squares_[column].add(columns[column]);
  }

  void finish(std::span<std::byte> out) override {
    std::vector<float> factors(squares_.size(), 1);
    for (const auto& [first, tensor] : magnitudes_) {
      std::uint64_t line = first;
      for (const float magnitude : cast(tensor, DType::f32).values<float>()) {
        const auto norm = static_cast<float>(std::sqrt(squares_[line].total()));
        // A line of zeros, such as that of a pruned output, stays as it is.
        factors[line++] = norm == 0 ? 0 : magnitude / norm;
        if (std::isfinite(magnitude)) continue;
        fail(ErrorCode::corrupt,
             "the adapter's DoRA magnitude for this weight is {}. Use an earlier checkpoint",
             magnitude);
      }
    }
    std::memcpy(out.data(), factors.data(), out.size());
  }

 private:
  std::uint64_t width_;
  bool has_columns_;
  std::vector<Magnitudes> magnitudes_;
  std::mutex mutex_;
  /// Strips come in any order, which must not show in an F32.
  std::vector<CompensatedSum> squares_;
};

}  // namespace

Tensor with_magnitudes(const Tensor& sum, std::size_t row_dimensions,
                       std::span<const LowRank* const> blocks, const std::string& name) {
  const std::span<const std::uint64_t> shape = sum.shape();
  const Shape matrix{element_count(shape.first(row_dimensions)),
                     element_count(shape.subspan(row_dimensions))};
  const bool has_columns = blocks.front()->normalizes_columns;
  std::vector<Magnitudes> magnitudes;
  for (const LowRank* block : blocks)
    magnitudes.push_back({has_columns ? block->first_column : block->first_row, *block->magnitude});

  const Tensor floats = reshape(cast(sum, DType::f32), matrix);
  const Shape line = has_columns ? Shape{matrix[0], 1} : Shape{1, matrix[1]};
  const Tensor factors = reduced_tensor(
      {DType::f32, {matrix[0] / line[0], matrix[1] / line[1]}},
      {name, floats, matrix[1],
       [=] { return std::make_unique<NormReducer>(matrix, has_columns, magnitudes); }});
  const Tensor scaled =
      reshape(packed_tensor({DType::f32, matrix}, {floats}, Scaling{factors, line}), sum.shape());
  return unrounded(sum.dtype(), [scaled](DType dtype) { return cast(scaled, dtype); });
}

}  // namespace tensorkeep::adapters
