#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string>

#include "core/platform/file.hpp"
#include "tensorkeep/source.hpp"

namespace tensorkeep {

/// Temporary room on the disk, in `TMPDIR`. It has no name, and is made at the first `reserve`.
class SpillFile {
 public:
  /// The offset of `size` unused bytes.
  std::uint64_t reserve(std::uint64_t size);
  void write(std::uint64_t offset, std::span<const std::byte> bytes) const;
  void read(std::uint64_t offset, std::span<std::byte> out) const;

 private:
  std::mutex mutex_;
  platform::File file_;
  std::uint64_t used_ = 0;
};

/// A range of it that has been written.
std::shared_ptr<const Source> spilled_source(std::shared_ptr<const SpillFile> file, Range range,
                                             std::string name);

}  // namespace tensorkeep
