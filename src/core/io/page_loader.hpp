#pragma once

#include <atomic>
#include <cstdint>

#include "core/platform/file.hpp"
#include "tensorkeep/bytes.hpp"

namespace tensorkeep {

/// Brings parts of a file into the page cache. It reports no failure: whoever reads those parts
/// meets the same one. Safe to share among threads.
class PageLoader {
 public:
  /// `file` must outlive the loader.
  PageLoader(const platform::File& file, std::uint64_t size, bool is_local);

  /// Reads the huge pages that lie wholly in `range`, if the file system can cache such pages.
  /// That takes a fraction of the CPU time of reading small ones.
  void load_huge_pages(Range range) const;
  /// Reads all of `range`.
  void load(Range range) const;

 private:
  /// Reads the page at `offset` unless it is cached, and returns whether it was.
  bool touch(std::uint64_t offset) const;
  void read_and_discard(Range range) const;

  const platform::File& file_;
  bool is_local_;
  /// Empty under `ulimit -v`.
  Buffer mapping_;
  /// On a network, asking whether a page is cached costs a round trip if it is not.
  mutable std::atomic<bool> skips_probes_{false};
};

}  // namespace tensorkeep
