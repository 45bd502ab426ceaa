#pragma once

#include <atomic>
#include <cstdint>

#include "core/platform/file.hpp"
#include "tensorkeep/source.hpp"

namespace tensorkeep {

/// Reads the parts of a file that are not in the page cache straight from the device.
/// Safe to share among threads.
class DirectReader {
 public:
  /// `file` must outlive the reader.
  DirectReader(const platform::File& file, std::uint64_t size);

  /// Whether most of `range` would have to come from the device. False where it cannot be known.
  bool is_cold(Range range, std::uint64_t samples = 4) const;

  /// As `Source::scan`, but it stops at the first failure and returns how many bytes it showed.
  /// The caller reads the rest the plain way, which also reports a real fault.
  std::uint64_t scan(Range range, const Source::Visitor& visit) const;
  /// The same for adjacent requests, which span `range`. The device writes straight into their
  /// buffers, apart from small ones, the ends of the others, and a caller's that are not aligned.
  std::uint64_t read(std::span<const ReadRequest> requests, Range range) const;

 private:
  bool try_read_in_place(std::span<const ReadRequest> requests, Range range) const;

  const platform::File& file_;
  platform::File direct_;
  platform::DirectAlignment alignment_;
  /// Whether a mapping of the file shows which of its pages are cached.
  bool tells_residency_;
  /// For probing, as each new mapping waits for every thread's page faults. It is empty under
  /// `ulimit -v`, where each probe maps a small window instead.
  Buffer whole_;
  mutable std::atomic<bool> failed_{false};
  /// Some memory takes no direct reads, such as that of some drivers.
  mutable std::atomic<bool> failed_in_place_{false};
};

}  // namespace tensorkeep
