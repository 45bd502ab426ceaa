#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <mutex>

#include "core/base/fail.hpp"
#include "core/tensor/strips.hpp"
#include "tensorkeep/measure.hpp"
#include "transforms/measure/values.hpp"

namespace tensorkeep {
namespace {

struct Errors {
  std::uint64_t mismatches = 0;
  double absolute = 0;
  double relative = 0;

  /// `remainder` is what the difference lost when the two were rounded to doubles.
  void add(double left, double right, double remainder, const DiffOptions& options) {
    if ((left == right && remainder == 0) || (std::isnan(left) && std::isnan(right))) return;
    if (!std::isfinite(left) || !std::isfinite(right)) {
      absolute = relative = std::numeric_limits<double>::infinity();
      ++mismatches;
      return;
    }
    const auto error = std::abs(left - right + remainder);
    const auto scale = std::abs(right);
    absolute = std::max(absolute, error);
    relative = std::max(relative, error / scale);
    if (error > options.atol + options.rtol * scale) ++mismatches;
  }
};

Errors compare(const StripGroup& pair, const Strip& strip, const DiffOptions& options) {
  if (pair.tensors[0].dtype() == pair.tensors[1].dtype() &&
      std::memcmp(strip.bytes[0].data(), strip.bytes[1].data(), strip.bytes[0].size()) == 0) {
    return {};
  }
  std::array<std::array<double, values_per_block>, 2> values;
  std::array<std::array<double, values_per_block>, 2> remainders{};
  Errors errors;
  const std::size_t count = value_count(pair.tensors[0].dtype(), strip.bytes[0]);
  for (std::size_t first = 0; first < count; first += values_per_block) {
    const std::size_t size = std::min(values_per_block, count - first);
    for (std::size_t side = 0; side < 2; ++side) {
      const DType dtype = pair.tensors[side].dtype();
      decode(dtype, strip.bytes[side], first, std::span(values[side]).first(size));
      if (dtype == DType::i64 || dtype == DType::u64)
        decode_remainders(dtype, strip.bytes[side], first, std::span(remainders[side]).first(size));
    }
    for (std::size_t at = 0; at < size; ++at)
      errors.add(values[0][at], values[1][at], remainders[0][at] - remainders[1][at], options);
  }
  return errors;
}

bool is_comparable(const TensorType& left, const TensorType& right) {
  const auto stands_apart = [](DType dtype) { return dtype == DType::c64 || is_f6(dtype); };
  return left.shape == right.shape &&
         (left.dtype == right.dtype || !(stands_apart(left.dtype) || stands_apart(right.dtype)));
}

/// The format does not say how F6 values are packed, so their bytes are compared.
Tensor readable(const Tensor& tensor) {
  return is_f6(tensor.dtype()) ? reinterpret(tensor, {DType::u8, {tensor.bytes()}}) : tensor;
}

}  // namespace

bool Diff::agrees() const {
  return only_left.empty() && only_right.empty() &&
         std::ranges::all_of(tensors, &TensorDiff::agrees);
}

Diff diff(const Checkpoint& left, const Checkpoint& right, const DiffOptions& options) {
  if (!std::isfinite(options.atol + options.rtol) || options.atol < 0 || options.rtol < 0) {
    fail(ErrorCode::invalid_argument, "tolerances must be finite, and not negative");
  }
  Diff result;
  std::vector<StripGroup> pairs;
  std::vector<std::size_t> rows;
  for (const auto& [name, tensor] : left.tensors) {
    const Tensor* other = right.tensors.find(name);
    if (other == nullptr) {
      result.only_left.push_back(name);
      continue;
    }
    result.tensors.push_back(
        {name, tensor.type(), other->type(), is_comparable(tensor.type(), other->type())});
    if (!result.tensors.back().compared) continue;
    pairs.push_back({name, {readable(tensor), readable(*other)}});
    rows.push_back(result.tensors.size() - 1);
  }
  for (const NamedTensor& entry : right.tensors) {
    if (left.tensors.find(entry.name) == nullptr) result.only_right.push_back(entry.name);
  }

  std::mutex mutex;
  const auto add_errors = [&](const Strip& strip) {
    const Errors errors = compare(pairs[strip.group], strip, options);
    const std::scoped_lock lock(mutex);
    TensorDiff& row = result.tensors[rows[strip.group]];
    row.mismatches += errors.mismatches;
    row.max_absolute = std::max(row.max_absolute, errors.absolute);
    row.max_relative = std::max(row.max_relative, errors.relative);
  };
  visit_strips({pairs, {add_errors}}, options.transfer);
  const bool is_tolerant = options.atol > 0 || options.rtol > 0;
  for (TensorDiff& row : result.tensors) {
    row.agrees =
        row.compared && row.mismatches == 0 && (is_tolerant || row.left.dtype == row.right.dtype);
  }
  return result;
}

}  // namespace tensorkeep
