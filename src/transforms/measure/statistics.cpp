#include <algorithm>
#include <cmath>
#include <limits>
#include <mutex>

#include "core/tensor/strips.hpp"
#include "tensorkeep/measure.hpp"
#include "transforms/measure/values.hpp"

namespace tensorkeep {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
using Histogram = decltype(ValueStatistics::histogram);

template <class Visit>
void for_each_block(DType dtype, std::span<const std::byte> bytes, const Visit& visit) {
  std::array<double, values_per_block> values;
  const std::size_t count = value_count(dtype, bytes);
  for (std::size_t first = 0; first < count; first += values.size()) {
    const auto block = std::span<double>(values).first(std::min(values.size(), count - first));
    decode(dtype, bytes, first, block);
    visit(block);
  }
}

struct Extremes {
  double minimum = infinity;
  double maximum = -infinity;
  std::uint64_t finite = 0;
  std::uint64_t nans = 0;
  std::uint64_t infinities = 0;

  void add(std::span<const double> values) {
    Extremes block;
    for (const double value : values) {
      if (std::isfinite(value)) {
        block.minimum = std::min(block.minimum, value);
        block.maximum = std::max(block.maximum, value);
      } else {
        ++(std::isnan(value) ? block.nans : block.infinities);
      }
    }
    block.finite = values.size() - block.nans - block.infinities;
    merge(block);
  }

  void merge(const Extremes& other) {
    minimum = std::min(minimum, other.minimum);
    maximum = std::max(maximum, other.maximum);
    finite += other.finite;
    nans += other.nans;
    infinities += other.infinities;
  }
};

/// What a tensor's moments are measured in, so that doubles hold them.
struct Unit {
  /// In this unit nothing overflows, and a power of two rounds nothing.
  int exponent;
  /// The number nearest to zero between the extremes. Means are kept as distances from it.
  double origin;

  explicit Unit(const Extremes& range)
      : exponent(std::clamp(std::ilogb(std::max(-range.minimum, range.maximum)), -1000, 1000)),
        origin(std::ldexp(std::clamp(0.0, range.minimum, range.maximum), -exponent)) {}
};

/// Chan's pairwise moments, in the tensor's `Unit`. They lose nothing to a mean far from zero.
struct Spread {
  double count = 0;
  double mean = 0;
  double squares = 0;
  Histogram histogram{};

  void add(std::span<double> values, const Extremes& range) {
    const auto dropped =
        std::ranges::remove_if(values, [](double each) { return !std::isfinite(each); });
    values = values.first(values.size() - dropped.size());
    if (values.empty()) return;
    const Unit unit(range);
    const double scale = std::ldexp(1.0, -unit.exponent);
    const double low = range.minimum * scale;
    const double width = range.maximum * scale - low;
    const double bins_per_unit = width > 0 ? static_cast<double>(histogram.size()) / width : 0;
    double sum = 0;
    for (double& value : values) {
      value *= scale;
      const double bin = std::clamp((value - low) * bins_per_unit, 0.0, 15.0);
      ++histogram[static_cast<unsigned>(bin)];
      sum += value -= unit.origin;
    }
    const double block_mean = sum / static_cast<double>(values.size());
    double block_squares = 0;
    for (const double value : values) block_squares += (value - block_mean) * (value - block_mean);
    merge({static_cast<double>(values.size()), block_mean, block_squares});
  }

  void merge(const Spread& other) {
    if (other.count == 0) return;
    const double step = other.mean - mean;
    const double share = other.count / (count + other.count);
    squares += other.squares + step * step * count * share;
    mean += step * share;
    count += other.count;
    for (std::size_t bin = 0; bin < histogram.size(); ++bin) histogram[bin] += other.histogram[bin];
  }
};

}  // namespace

std::vector<ValueStatistics> statistics(const Checkpoint& checkpoint,
                                        const TransferOptions& options) {
  std::vector<StripGroup> groups;
  for (const auto& [name, tensor] : checkpoint.tensors) {
    groups.push_back(
        {name, {is_f6(tensor.dtype()) ? memory_tensor({DType::u8, {0}}, {}) : tensor}});
  }
  std::vector<Extremes> ranges(groups.size());
  std::vector<Spread> spreads(groups.size());
  std::mutex mutex;
  const auto find_extremes = [&](const Strip& strip) {
    Extremes part;
    for_each_block(groups[strip.group].tensors[0].dtype(), strip.bytes[0],
                   [&](std::span<double> values) { part.add(values); });
    const std::scoped_lock lock(mutex);
    ranges[strip.group].merge(part);
  };
  const auto find_spread = [&](const Strip& strip) {
    Spread part;
    for_each_block(groups[strip.group].tensors[0].dtype(), strip.bytes[0],
                   [&](std::span<double> values) { part.add(values, ranges[strip.group]); });
    const std::scoped_lock lock(mutex);
    spreads[strip.group].merge(part);
  };
  // The bins depend on the extremes, so it takes two rounds.
  visit_strips({groups, {find_extremes, find_spread}}, options);

  std::vector<ValueStatistics> results(groups.size());
  for (std::size_t index = 0; index < results.size(); ++index) {
    const Extremes& range = ranges[index];
    const Spread& spread = spreads[index];
    if (range.finite > 0) {
      const Unit unit(range);
      results[index] = {range.finite,
                        range.minimum,
                        range.maximum,
                        std::ldexp(unit.origin + spread.mean, unit.exponent),
                        std::ldexp(std::sqrt(spread.squares / spread.count), unit.exponent),
                        spread.histogram};
    }
    results[index].nans = range.nans;
    results[index].infinities = range.infinities;
  }
  return results;
}

}  // namespace tensorkeep
