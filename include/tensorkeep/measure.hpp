#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "tensorkeep/transfer.hpp"

// Reading values to describe or compare them, in fixed memory. The two parts of a complex number
// count as two values.
namespace tensorkeep {

struct ValueStatistics {
  /// The rest describes only these, and means nothing if there are none. F6 values are not read.
  std::uint64_t finite = 0;
  double minimum = 0;
  double maximum = 0;
  double mean = 0;
  /// The standard deviation of the population.
  double deviation = 0;
  /// Equal bins from the minimum to the maximum.
  std::array<std::uint64_t, 16> histogram{};

  std::uint64_t nans = 0;
  std::uint64_t infinities = 0;
};

/// For each tensor, in order.
std::vector<ValueStatistics> statistics(const Checkpoint& checkpoint,
                                        const TransferOptions& options = {});

struct DiffOptions {
  /// Two values agree if `|left - right| <= atol + rtol * |right|`, or if both are NaN. With a
  /// tolerance, dtypes may differ.
  double atol = 0;
  double rtol = 0;
  TransferOptions transfer;
};

struct TensorDiff {
  std::string name;
  TensorType left;
  TensorType right;
  /// False if the shapes, or the kinds of number, rule it out.
  bool compared = false;
  /// Values outside the tolerance.
  std::uint64_t mismatches = 0;
  /// Infinite where only one side is NaN.
  double max_absolute = 0;
  double max_relative = 0;
  bool agrees = false;
};

struct Diff {
  std::vector<std::string> only_left;
  std::vector<std::string> only_right;
  /// Every name that both have.
  std::vector<TensorDiff> tensors;

  bool agrees() const;
};

/// Compares names, shapes, dtypes and values, but not metadata.
Diff diff(const Checkpoint& left, const Checkpoint& right, const DiffOptions& options = {});

/// A SHA-256, in hex, of the names, dtypes, shapes and values. Their order, their container and the
/// metadata play no part. docs/checksums.md defines it.
std::string hash(const Checkpoint& checkpoint, const TransferOptions& options = {});

}  // namespace tensorkeep
