#pragma once

namespace tensorkeep {

/// While it lives, this thread reads local files through the page cache, so that other processes
/// that want the same bytes do not read them from the disk again.
class SharedReads {
 public:
  SharedReads();
  SharedReads(const SharedReads&) = delete;
  SharedReads& operator=(const SharedReads&) = delete;
  ~SharedReads();

  /// Begins or ends the same for the whole process. Each beginning needs its end.
  static void on_every_thread(bool begins);

  /// Also true on every thread of a process that its launcher gave siblings on this machine.
  /// `TENSORKEEP_DIRECT_IO` decides instead if it is set.
  static bool are_wanted();

 private:
  bool was_in_scope_;
};

}  // namespace tensorkeep
