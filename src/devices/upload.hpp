#pragma once

#include <cstdint>
#include <deque>
#include <memory>

#include "core/tensor/prefetcher.hpp"
#include "devices/pinned_pool.hpp"

namespace tensorkeep {

/// For a `Prefetcher` that stages tensors in pinned memory.
Prefetcher::Lend pinned_staging(const DeviceStream& stream);

/// One tensor on its way from such a prefetcher to a device. No copy outlives it.
class Upload {
 public:
  explicit Upload(const DeviceStream& target);
  Upload(const Upload&) = delete;
  Upload& operator=(const Upload&) = delete;
  ~Upload();

  /// Returns with its last copies still in flight.
  void start(Prefetcher& source, const Prefetcher::Entry& entry, std::uint64_t address);
  void finish();

 private:
  struct Copy {
    Bytes staged;
    /// Recorded behind the copy.
    void* event = nullptr;
  };

  void add(std::uint64_t address, Bytes staged);
  void finish_oldest();

  void* stream_;
  DeviceContext context_;
  std::shared_ptr<PinnedPool> pool_;
  std::deque<Copy> copies_;
};

}  // namespace tensorkeep
