#pragma once

namespace tensorkeep {

/// What a thread knows about its reads of local files that a `Source` is not told.
struct ReadManner {
  /// Other processes may want the same bytes. They are read through the page cache, so that the
  /// disk gives them once.
  bool is_shared = false;
  /// The bytes around them are wanted too, so whole huge pages may be cached.
  bool is_dense = false;
  /// Nothing else reads or writes the destinations, so they may hold misplaced bytes for a moment.
  /// A caller's memory may overlap, or be filled by another process at the same time.
  bool owns_memory = false;

  /// While it lives, this thread reads in that manner.
  class Scope;

  /// This thread's. Reads are also shared if a launcher has given the process siblings on this
  /// machine. `TENSORKEEP_DIRECT_IO` decides that instead if it is set.
  static ReadManner current();
  /// Begins or ends a time in which all threads' reads are shared. Each beginning needs its end.
  static void share_on_every_thread(bool begins);
};

class ReadManner::Scope {
 public:
  explicit Scope(ReadManner manner);
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope();

 private:
  ReadManner outer_;
};

}  // namespace tensorkeep
