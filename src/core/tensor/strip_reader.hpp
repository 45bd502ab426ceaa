#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "core/base/arithmetic.hpp"
#include "core/tensor/held_bytes.hpp"
#include "core/tensor/scheduler.hpp"
#include "core/tensor/strips.hpp"

namespace tensorkeep {

/// A strip of this size stays in the core's cache.
inline constexpr std::uint64_t cached_strip_bytes = 256 * kib;

/// Some elements of a group, and never none.
struct GroupPart {
  std::size_t group = 0;
  Range elements;
};

/// The whole units, and at least one, that take up to `bytes` in the group's widest tensor.
std::uint64_t elements_within(const StripGroup& group, std::uint64_t bytes);
/// Where those elements lie in the tensor's row-major bytes.
Range byte_range(const Tensor& tensor, Range elements);

/// Hands out parts to many threads, in tasks of about one size: small ones together, and large
/// ones in pieces, unless the work keeps their order.
class PartQueue {
 public:
  /// `work` and `parts` must outlive the queue.
  PartQueue(const StripWork& work, std::span<const GroupPart> parts, std::uint64_t task_bytes)
      : work_(work), rest_(parts), task_bytes_(task_bytes) {}

  std::optional<std::vector<GroupPart>> next();

 private:
  const StripWork& work_;
  std::mutex mutex_;
  std::span<const GroupPart> rest_;
  std::uint64_t task_bytes_;
  /// How many elements of the first of the rest were handed out.
  std::uint64_t taken_ = 0;
};

/// Reads parts of groups and shows their strips, as a job's tasks.
class StripReader {
 public:
  using Rounds = std::span<const StripVisitor>;
  /// For each tensor of a group, a part's bytes if they have been read already.
  using Given = decltype(Strip::bytes);

  StripReader(const StripWork& work, Job& job) : work_(work), job_(job) {}

  const StripWork& work() const { return work_; }
  Job& job() const { return job_; }

  /// Shows `parts` to each of `rounds`, on as many threads as suit `profile`. With several rounds,
  /// the parts must be whole groups. Their reads look in `held` first, if it is given.
  void read(std::span<const GroupPart> parts, Rounds rounds, const ReadProfile& profile,
            const HeldBytes* held = nullptr) const;
  /// Reads `part` at once on this thread, and shows it in strips of `step` elements.
  void show(const GroupPart& part, std::uint64_t step, Rounds rounds, Given given = {}) const;

 private:
  void read_in_strips(const GroupPart& part, Rounds rounds) const;

  const StripWork& work_;
  Job& job_;
};

}  // namespace tensorkeep
