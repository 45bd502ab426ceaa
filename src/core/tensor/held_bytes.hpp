#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "tensorkeep/tensor.hpp"

namespace tensorkeep {

class Job;

/// Bytes that a tensor will read.
struct WantedBytes {
  Extent extent;
  /// The tensor that errors name.
  std::optional<std::string_view> name;
};

/// Bytes that were fetched in a few long requests, so that the many short reads that transforms
/// make of them cost none.
class HeldBytes {
 public:
  /// While it lives, this thread's reads of stored and strided tensors look in `held` first.
  class Scope {
   public:
    explicit Scope(const HeldBytes* held);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    const HeldBytes* outer_;
  };

  /// Fetches what is wanted, which may overlap, as tasks of `job` of up to `request_bytes` each.
  HeldBytes(std::vector<WantedBytes> wanted, Job& job, unsigned threads,
            std::uint64_t request_bytes);

  /// Empty unless all of the range is held.
  std::span<const std::byte> find(const Source& source, Range range) const;

 private:
  struct Segment {
    WantedBytes wanted;
    /// Where it lies in `memory_`.
    std::uint64_t place;
  };

  /// Returns the index of the segment with which each task ends, exclusive.
  std::vector<std::size_t> lay_out(const std::vector<WantedBytes>& sorted,
                                   std::uint64_t request_bytes);

  /// By source, and then by offset, with no overlap. They lie end to end in memory.
  std::vector<Segment> segments_;
  /// Which of the segments are each source's.
  std::map<const Source*, Range> sources_;
  Buffer memory_;
};

/// As the source's methods, but what this thread has in scope is not read again.
std::optional<Bytes> view_stored(const Source& source, Range range);
void read_stored(const Source& source, std::uint64_t offset, std::span<std::byte> out);
void scan_stored(const Source& source, Range range, const Source::Visitor& visit);
/// Whether this thread has all of a stored or strided tensor in scope.
bool is_held(const Tensor& tensor);

}  // namespace tensorkeep
