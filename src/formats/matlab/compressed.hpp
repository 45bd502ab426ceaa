#pragma once

#include <bit>
#include <cstdint>
#include <memory>
#include <mutex>

#include "formats/collector.hpp"

namespace tensorkeep::matlab {

/// One variable of version 7, as a zlib stream.
class Compressed {
 public:
  Compressed(const SourcePtr& file, Range stream, std::endian byte_order);

  /// The size of the inflated variable.
  std::uint64_t size() const { return size_; }
  /// Inflates only as far as it is read, and checks nothing.
  SourcePtr start() const;
  /// All of it in memory, with its checksum checked.
  SourcePtr inflate() const;

 private:
  SourcePtr stream_;
  std::uint64_t size_;
};

/// Holds the large variable that was inflated to list its arrays until they are read, or until
/// another needs the memory. Threads may share it.
class Handover {
 public:
  void keep(std::shared_ptr<const Compressed> variable, SourcePtr inflated);
  SourcePtr take_or_inflate(const Compressed& variable);

 private:
  std::mutex mutex_;
  std::shared_ptr<const Compressed> variable_;
  SourcePtr inflated_;
};

}  // namespace tensorkeep::matlab
