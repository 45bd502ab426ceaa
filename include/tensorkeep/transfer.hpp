#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "tensorkeep/checkpoint.hpp"
#include "tensorkeep/output.hpp"

namespace tensorkeep {

inline constexpr std::uint64_t tile_bytes = std::uint64_t{4} << 20;

/// One tensor's place in a sink's address space.
struct Placement {
  Tensor tensor;
  /// For messages; empty for a sink's own bytes, such as a header.
  std::optional<std::string_view> name;
  std::uint64_t offset = 0;
  /// Where to read it to. If null, the bytes go to `Sink::write`. A plan uses one way for all.
  std::byte* memory = nullptr;
};

struct SinkPlan {
  /// By ascending offset, with no overlap.
  std::vector<Placement> placements;
  WriteHints hints;
  /// For a sink with no memory: a whole number of MiB.
  std::uint64_t tile_size = tile_bytes;
};

/// A destination. It only says where bytes go; `transfer` moves them.
class Sink {
 public:
  Sink() = default;
  Sink(const Sink&) = delete;
  Sink& operator=(const Sink&) = delete;
  virtual ~Sink() = default;

  /// `checkpoint` outlives the transfer.
  virtual SinkPlan begin(const Checkpoint& checkpoint) = 0;
  /// Memory of a tile's size for the next tile, if the sink wants its own. It is dropped after
  /// `write`.
  virtual Buffer staging() { return {}; }
  /// Takes one tile: the placed bytes between two multiples of `tile_size`, with any gap among
  /// them zeroed. Called from many threads at once unless the plan says `in_order`.
  virtual void write(std::uint64_t /*offset*/, std::span<const std::byte> /*bytes*/) {}
  /// Called only if every byte arrived.
  virtual void finish() {}
};

struct TransferOptions {
  /// The most threads to use; 0 leaves it to `num_threads()` and the devices.
  unsigned threads = 0;
  /// Called between tiles, and during long waits, with the bytes done and the total, always on the
  /// calling thread. An exception from it cancels the transfer and reaches the caller.
  std::function<void(std::uint64_t done, std::uint64_t total)> progress;
};

struct Stats {
  std::uint64_t bytes = 0;
  unsigned threads = 0;
  /// How often each tensor was read: twice if checksums went to a target that cannot seek.
  unsigned passes = 1;
};

/// Moves every tensor into `sink`, in parallel, with a few tiles of memory for each thread.
Stats transfer(const Checkpoint& checkpoint, Sink& sink, const TransferOptions& options = {});

/// Reads each tensor into the span of the same index, which must be exactly its size.
Stats load_into(const Checkpoint& checkpoint, std::span<const std::span<std::byte>> destinations,
                const TransferOptions& options = {});
/// Reads each tensor into aligned memory of its own.
std::vector<Buffer> load(const Checkpoint& checkpoint, const TransferOptions& options = {});

}  // namespace tensorkeep
