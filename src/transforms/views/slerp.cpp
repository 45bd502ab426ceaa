#include "transforms/views/slerp.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <mutex>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/fail.hpp"
#include "core/tensor/first_pass.hpp"
#include "core/tensor/run_tensor.hpp"
#include "tensorkeep/transform.hpp"
#include "transforms/views/angles.hpp"
#include "transforms/views/weighted_sum.hpp"

namespace tensorkeep {
namespace {

// The thresholds that mergekit has.
constexpr double parallel_cosine = 0.9995;
constexpr double least_norm = 1e-8;

constexpr std::uint64_t product_lanes = 8;
/// Long enough for a direct read, and a block of each end still fits in a tile.
constexpr std::uint64_t longest_block = 256 * kib;

/// Blocks of F32 from the two ends in turn, as a first pass has one input. Zeros fill the last.
class PairedBlocks final : public RunTensor {
 public:
  PairedBlocks(const SlerpEnds& ends, std::uint64_t blocks, std::uint64_t block)
      : RunTensor({DType::f32, {blocks, 2, block}}),
        files_(ends.files),
        ends_{cast(ends.tensors[0], DType::f32), cast(ends.tensors[1], DType::f32)},
        block_bytes_(block * sizeof(float)) {}

  void read_run(std::uint64_t first, std::uint64_t /*count*/,
                std::span<std::byte> out) const override {
    for (std::uint64_t at = first * sizeof(float); !out.empty();) {
      const std::uint64_t side = at / block_bytes_ % 2;
      const std::uint64_t within = at % block_bytes_;
      const std::uint64_t end = ends_[side].bytes();
      const std::uint64_t offset = std::min(at / block_bytes_ / 2 * block_bytes_ + within, end);
      const auto part = out.first(std::min<std::uint64_t>(out.size(), block_bytes_ - within));
      const auto values = part.first(std::min<std::uint64_t>(part.size(), end - offset));
      with_file(files_[side], [&] { ends_[side].read_bytes(offset, values); });
      std::ranges::fill(part.subspan(values.size()), std::byte{0});
      at += part.size();
      out = out.subspan(part.size());
    }
  }

  TensorInputs inputs() const override {
    return TensorInputs::of(ends_, TensorInputs::Use::in_step);
  }

 private:
  std::array<std::string, 2> files_;
  std::array<Tensor, 2> ends_;
  std::uint64_t block_bytes_;
};

/// A sum in fixed point, over the whole range of a double. Nothing is rounded as terms are added,
/// so their order plays no part.
class ExactSum {
 public:
  void add(double term) {
    is_finite_ &= std::isfinite(term);
    if (!is_finite_ || term == 0) return;
    for (int digit = (std::ilogb(term) - lowest_exponent) / digit_bits; term != 0; --digit) {
      const double whole = std::trunc(std::ldexp(term, -exponent_of(digit)));
      digits_[digit] += static_cast<std::int64_t>(whole);
      term -= std::ldexp(whole, exponent_of(digit));
    }
  }

  double total() const {
    double sum = is_finite_ ? 0 : std::numeric_limits<double>::quiet_NaN();
    for (int digit = 0; digit < digit_count; ++digit)
      sum += std::ldexp(static_cast<double>(digits_[digit]), exponent_of(digit));
    return sum;
  }

 private:
  static constexpr int lowest_exponent = -1074;
  /// The other bits of a digit take the carries of 2^31 terms.
  static constexpr int digit_bits = 32;
  static constexpr int digit_count = (1023 - lowest_exponent) / digit_bits + 1;

  static constexpr int exponent_of(int digit) { return lowest_exponent + digit * digit_bits; }

  std::array<std::int64_t, digit_count> digits_{};
  bool is_finite_ = true;
};

/// The squared length of each end, and then their dot product.
using DotProducts = std::array<double, 3>;

/// In lanes, so that it vectorises without any reordering.
DotProducts products_of(const std::byte* from, const std::byte* to, std::uint64_t count) {
  std::array<std::array<double, product_lanes>, 3> sums{};
  for (std::uint64_t at = 0; at < count; at += product_lanes) {
    std::array<float, product_lanes> left;
    std::array<float, product_lanes> right;
    std::memcpy(left.data(), from + at * sizeof(float), sizeof left);
    std::memcpy(right.data(), to + at * sizeof(float), sizeof right);
    for (std::size_t lane = 0; lane < product_lanes; ++lane) {
      const double x = left[lane];
      const double y = right[lane];
      sums[0][lane] += x * x;
      sums[1][lane] += y * y;
      sums[2][lane] += x * y;
    }
  }
  DotProducts products{};
  for (std::size_t index = 0; index < products.size(); ++index) {
    for (const double sum : sums[index]) products[index] += sum;
  }
  return products;
}

std::array<double, 2> factors_on_arc(const DotProducts& products, double share) {
  const double from_norm = std::sqrt(products[0]);
  const double to_norm = std::sqrt(products[1]);
  const bool has_angle = from_norm > least_norm && to_norm > least_norm;
  const double cosine = has_angle ? products[2] / (from_norm * to_norm) : 1;
  if (std::abs(cosine) > parallel_cosine) return {1 - share, share};
  const double angle = angle_with_cosine(cosine);
  return {sine_of((1 - share) * angle) / sine_of(angle), sine_of(share * angle) / sine_of(angle)};
}

class AngleReducer final : public Reducer {
 public:
  AngleReducer(std::uint64_t block, double share) : block_(block), share_(share) {}

  void add(Range /*elements*/, std::span<const std::byte> values) override {
    const std::uint64_t size = block_ * sizeof(float);
    for (; !values.empty(); values = values.subspan(2 * size)) {
      const DotProducts products = products_of(values.data(), values.data() + size, block_);
      const std::scoped_lock lock(mutex_);
      for (std::size_t index = 0; index < sums_.size(); ++index) sums_[index].add(products[index]);
    }
  }

  void finish(std::span<std::byte> out) override {
    const auto factors =
        factors_on_arc({sums_[0].total(), sums_[1].total(), sums_[2].total()}, share_);
    std::memcpy(out.data(), factors.data(), sizeof factors);
  }

 private:
  std::uint64_t block_;
  double share_;
  std::mutex mutex_;
  std::array<ExactSum, 3> sums_;
};

}  // namespace

Tensor slerp_factors(const SlerpEnds& ends, double share) {
  const std::uint64_t count = ends.tensors[0].type().elements();
  if (count == 0) return fixed_factors({1 - share, share});
  const std::uint64_t blocks = divide_up(count, longest_block);
  const std::uint64_t block = round_up(divide_up(count, blocks), product_lanes);
  return reduced_tensor({DType::f64, {2}},
                        {ends.name, Tensor(std::make_shared<PairedBlocks>(ends, blocks, block)),
                         2 * block, [=] { return std::make_unique<AngleReducer>(block, share); }});
}

}  // namespace tensorkeep
