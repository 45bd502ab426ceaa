#pragma once

#include <cstdint>

#include "tensorkeep/transfer.hpp"

namespace tensorkeep {

/// A request to a network is best this long, as each costs a round trip.
inline constexpr std::uint64_t network_request_bytes = 8 * tile_bytes;

/// How a tensor is best read.
struct ReadProfile {
  /// How many reads a device can serve at once. There are none to wait for in memory.
  unsigned reads_in_flight = 0;
  /// Reads should come from one thread, front to back.
  bool in_order = false;
  /// Each read costs a round trip.
  bool is_network = false;
  /// The size from which longer reads gain nothing.
  std::uint64_t request_bytes = tile_bytes;

  /// Makes this the profile of reading both.
  void add(const ReadProfile& other);

  /// From and to the one number of `Source::depth` and `Tensor::depth`.
  static ReadProfile from_depth(unsigned depth);
  unsigned as_depth() const;
};

/// These cost system calls where a file lies beneath.
ReadProfile profile_of(const Source& source, Range range);
ReadProfile profile_of(const Tensor& tensor);
ReadProfile profile_of(const TensorInputs& inputs);

/// The profile of many tensors, from those at a few even steps through their bytes.
class ProfileSample {
 public:
  explicit ProfileSample(std::uint64_t total_bytes)
      : step_(total_bytes / samples), next_sample_(step_ / 2) {}

  /// Takes each tensor in turn.
  void pass(const Tensor& tensor);
  /// It is in order only if no other tensor would leave a device idle for that.
  ReadProfile profile() const;

 private:
  static constexpr std::uint64_t samples = 8;

  std::uint64_t step_;
  std::uint64_t next_sample_;
  std::uint64_t passed_ = 0;
  ReadProfile profile_;
  bool has_parallel_reads_ = false;
};

}  // namespace tensorkeep
