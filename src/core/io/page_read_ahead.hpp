#pragma once

#include <memory>

#include "core/io/file_source.hpp"

namespace tensorkeep {

/// Brings parts of a mapped file into the page cache in the background, with many reads in flight,
/// where page faults would have one or two. The parts of all files are read in the order of asking,
/// and outlive this object. Safe to share among threads.
class PageReadAhead {
 public:
  enum class Edges : std::uint8_t {
    /// Nothing outside the range is read, and a little inside it may be left to page faults.
    inward,
    outward,
  };

  explicit PageReadAhead(std::shared_ptr<const FileSource> file);

  /// What is still unread when `reason` expires stays so.
  void ask(Range range, Edges edges, std::weak_ptr<const void> reason) const;

  struct File;

 private:
  std::shared_ptr<File> file_;
};

}  // namespace tensorkeep
