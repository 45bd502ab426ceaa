#pragma once

#include <memory>

#include "core/io/file_source.hpp"

namespace tensorkeep {

/// Makes parts of a mapped file ready in the background. It brings them into the page cache with
/// many reads in flight, where page faults would have one or two. If they are there already, it
/// takes the page faults on other cores. The parts of all files are served in the order of asking,
/// and outlive this object. Safe to share among threads.
class PageReadAhead {
 public:
  enum class Edges : std::uint8_t {
    /// Nothing outside the range is read, and a little inside it may be left to page faults.
    inward,
    outward,
  };

  /// For a file that must be read.
  explicit PageReadAhead(std::shared_ptr<const FileSource> file);
  /// For one that is cached. `mapping` is of all of it, and is not kept alive.
  explicit PageReadAhead(const Buffer& mapping);

  /// What is still unread when `reason` expires stays so.
  void ask(Range range, Edges edges, std::weak_ptr<const void> reason) const;

  struct File;

 private:
  std::shared_ptr<File> file_;
};

}  // namespace tensorkeep
