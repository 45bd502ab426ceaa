#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace tensorkeep {

struct WriteHints {
  /// Writes must come front to back, from the thread that began the transfer.
  bool in_order = false;
  /// Writes must come from page-aligned memory.
  bool aligned = false;
  /// How many writes are worth keeping in flight; 0 if only the CPU limits them.
  unsigned depth = 0;
  /// With `in_order`: a writer that cannot keep the order may try another.
  bool can_seek = false;
};

/// Where the bytes of one file go. Destroying it before `commit` abandons the file.
class Output {
 public:
  Output() = default;
  Output(const Output&) = delete;
  Output& operator=(const Output&) = delete;
  virtual ~Output() = default;

  /// Called once, first, with the final size.
  virtual WriteHints prepare(std::uint64_t size) = 0;
  /// Each byte is written once. Many threads call this at once unless the hints say `in_order`.
  virtual void write(std::uint64_t offset, std::span<const std::byte> bytes) = 0;
  virtual void commit() = 0;
};

}  // namespace tensorkeep
