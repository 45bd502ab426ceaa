#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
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
  /// Writes are cheapest if each is the bytes between two multiples of this, as the parts of an
  /// upload are. It is a whole number of MiB, or 0 if any size will do. With it and a `depth`,
  /// other threads read ahead of writes that are `in_order`.
  std::uint64_t write_bytes = 0;
};

struct OutputOptions {
  /// Whether the file is on the device once it is committed.
  bool durable = true;
  /// The caller follows `WriteHints::aligned`, starts each write on a page of the file, and goes
  /// roughly front to back.
  bool whole_pages = false;
  /// To be called during long waits, on the caller's thread; an exception from it cancels them.
  std::function<void()> on_wait;
  /// The name was free. A store with no locks should fail the commit if it has been taken since.
  bool expects_new = false;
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
  /// Gives the file its name. It also does the work of `prepare_commit`, if that was not called.
  virtual void commit() = 0;
  /// Called at most once, between the last write and `commit`. It does all that can fail or take
  /// long short of naming the file, so that several files can be committed together.
  virtual void prepare_commit() {}
};

}  // namespace tensorkeep
