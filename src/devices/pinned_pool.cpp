#include "devices/pinned_pool.hpp"

#include <array>
#include <atomic>
#include <utility>

#include "core/base/per_process.hpp"

namespace tensorkeep {
namespace {

// What prefetchers and one ring can use at once.
constexpr std::size_t most_idle_tiles = 60;
constexpr std::size_t tiles_when_short = 36;

struct PoolRegistry {
  std::mutex mutex;
  // By `DeviceKind`.
  std::array<std::weak_ptr<PinnedPool>, 2> current;
  std::array<std::shared_ptr<PinnedPool>, 2> kept;
};

constinit PerProcess<PoolRegistry> pool_registry;
std::atomic<bool> keeps_pools{false};

}  // namespace

std::shared_ptr<PinnedPool> PinnedPool::of(const DeviceStream& stream) {
  PoolRegistry& registry = pool_registry.get();
  const auto kind = static_cast<std::size_t>(stream.kind);
  const std::scoped_lock lock(registry.mutex);
  std::shared_ptr pool = registry.current[kind].lock();
  if (!pool) registry.current[kind] = pool = std::make_shared<PinnedPool>(stream);
  if (keeps_pools) registry.kept[kind] = pool;
  return pool;
}

void PinnedPool::keep_between_uses() { keeps_pools = true; }

void PinnedPool::release() {
  PoolRegistry& registry = pool_registry.get();
  decltype(registry.kept) released;
  const std::scoped_lock lock(registry.mutex);
  released.swap(registry.kept);
}

PinnedPool::PinnedPool(const DeviceStream& stream)
    : context_(stream), process_(platform::process_id()) {
  idle_tiles_.reserve(most_idle_tiles);
}

PinnedPool::~PinnedPool() {
  if (process_ != platform::process_id()) return;
  for (const Memory tile : idle_tiles_) free(tile);
  free(idle_block_);
}

int PinnedPool::allocate(Memory& memory, std::uint64_t size) const {
  void* start = nullptr;
  const int status = context_.use()->allocate_pinned(&start, size, pinned_flags);
  if (status == 0) memory = {static_cast<std::byte*>(start), size};
  return status;
}

void PinnedPool::free(Memory memory) const {
  if (!memory.empty()) context_.use().unchecked().free_pinned(memory.data());
}

Buffer PinnedPool::loan_of(Memory memory, Memory (PinnedPool::*take_back)(Memory)) {
  const auto give_back = [pool = shared_from_this(), memory, take_back](const void*) {
    // A forked child has neither the driver nor the thread that may have held the lock.
    if (pool->process_ == platform::process_id()) pool->free(((*pool).*take_back)(memory));
  };
  return {memory, std::shared_ptr<const void>(memory.data(), give_back)};
}

Buffer PinnedPool::lend_tile() {
  Memory tile;
  std::unique_lock lock(mutex_);
  if (idle_tiles_.empty()) {
    lock.unlock();
    check_driver(allocate(tile, tile_bytes), "allocate pinned memory");
    lock.lock();
  } else {
    tile = idle_tiles_.back();
    idle_tiles_.pop_back();
  }
  ++lent_tiles_;
  lock.unlock();
  return loan_of(tile, &PinnedPool::take_back_tile);
}

PinnedPool::Memory PinnedPool::take_back_tile(Memory tile) {
  const std::scoped_lock lock(mutex_);
  --lent_tiles_;
  if (idle_tiles_.size() == most_idle_tiles) return tile;
  idle_tiles_.push_back(tile);
  return {};
}

bool PinnedPool::is_short() const {
  const std::scoped_lock lock(mutex_);
  return lent_tiles_ >= tiles_when_short;
}

Buffer PinnedPool::lend_block(std::uint64_t size) {
  Memory block;
  {
    const std::scoped_lock lock(mutex_);
    block = std::exchange(idle_block_, {});
  }
  if (block.size() < size) {
    free(std::exchange(block, {}));
    if (allocate(block, size) != 0) return {};
  }
  Buffer lent = loan_of(block, &PinnedPool::take_back_block);
  lent.span = lent.span.first(size);
  return lent;
}

PinnedPool::Memory PinnedPool::take_back_block(Memory block) {
  const std::scoped_lock lock(mutex_);
  return block.size() > idle_block_.size() ? std::exchange(idle_block_, block) : block;
}

}  // namespace tensorkeep
