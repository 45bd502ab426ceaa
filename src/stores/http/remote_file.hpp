#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>

#include "core/base/workers.hpp"
#include "core/io/spill_file.hpp"
#include "tensorkeep/bytes.hpp"

namespace tensorkeep::remote {

/// One version of a file that is far away. It gives bytes of that version, or throws. Safe to share
/// among threads.
class RemoteFile {
 public:
  using Take = std::function<void(std::span<const std::byte>)>;

  RemoteFile() = default;
  RemoteFile(const RemoteFile&) = delete;
  RemoteFile& operator=(const RemoteFile&) = delete;
  virtual ~RemoteFile() = default;

  virtual std::uint64_t size() const = 0;
  /// The first bytes, which came when it was opened.
  virtual const std::string& start() const = 0;
  /// Shows each byte of `range` to `take` once, in order.
  virtual void fetch(Range range, const Take& take) const = 0;
  /// Asks the server whether this version is still the one at its name.
  virtual bool is_current() const = 0;

  /// Not null if the whole file came when it was opened.
  virtual const SpillFile* copy() const { return nullptr; }
  /// How many fetches are worth keeping in flight; at least 1.
  virtual unsigned depth() const { return network_depth; }
};

}  // namespace tensorkeep::remote
