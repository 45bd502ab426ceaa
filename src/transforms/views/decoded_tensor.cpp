#include "transforms/views/decoded_tensor.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <list>
#include <map>
#include <mutex>
#include <utility>

#include "core/base/arithmetic.hpp"

namespace tensorkeep {

class DecodeCache {
 public:
  struct Item {
    const void* owner;
    std::uint64_t bytes;
    std::uint64_t served = 0;
    /// Held while decoding, so that other readers wait instead of decoding too.
    std::mutex mutex;
    std::optional<Tensor> values;
    std::atomic<bool> is_decoding{false};
  };

  std::shared_ptr<Item> acquire(const void* owner, std::uint64_t bytes) {
    std::unique_lock lock(mutex_);
    // Other threads are likely to be reading the last tiles of the item before.
    if (bytes > budget / 4)
      freed_.wait_for(lock, std::chrono::milliseconds(200), [&] { return can_take(owner, bytes); });
    while (!can_take(owner, bytes)) erase(next_to_go().owner);
    return take(owner, bytes);
  }

  /// Null if another item would have to go.
  std::shared_ptr<Item> try_acquire(const void* owner, std::uint64_t bytes) {
    const std::scoped_lock lock(mutex_);
    return can_take(owner, bytes) ? take(owner, bytes) : nullptr;
  }

  void count_served(Item& item, std::uint64_t bytes) {
    const std::scoped_lock lock(mutex_);
    item.served += bytes;
    if (item.served >= item.bytes) erase(item.owner);
  }

  void forget(const void* owner) {
    const std::scoped_lock lock(mutex_);
    erase(owner);
  }

 private:
  using Items = std::list<std::shared_ptr<Item>>;
  static constexpr std::uint64_t budget = 160 * mib;

  bool can_take(const void* owner, std::uint64_t bytes) const {
    return places_.contains(owner) || items_.empty() || bytes_ + bytes <= budget;
  }

  /// Decoding an item may read others, and would be in vain if those pushed it out.
  const Item& next_to_go() const {
    const auto idle =
        std::ranges::find_if(items_, [](const auto& item) { return !item->is_decoding; });
    return idle != items_.end() ? **idle : *items_.front();
  }

  std::shared_ptr<Item> take(const void* owner, std::uint64_t bytes) {
    if (const auto found = places_.find(owner); found != places_.end()) {
      items_.splice(items_.end(), items_, found->second);
    } else {
      Items added{std::make_shared<Item>(owner, bytes)};
      places_.emplace(owner, added.begin());
      items_.splice(items_.end(), added);
      bytes_ += bytes;
    }
    return items_.back();
  }

  void erase(const void* owner) {
    const auto found = places_.find(owner);
    if (found == places_.end()) return;
    bytes_ -= (*found->second)->bytes;
    items_.erase(found->second);
    places_.erase(found);
    freed_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable freed_;
  /// The least recently used comes first.
  Items items_;
  std::map<const void*, Items::iterator> places_;
  std::uint64_t bytes_ = 0;
};

namespace {

class DecodedTensor final : public Tensor::Impl {
 public:
  DecodedTensor(TensorType type, std::shared_ptr<DecodeCache> cache, std::function<Tensor()> decode)
      : Impl(std::move(type)), cache_(std::move(cache)), decode_(std::move(decode)) {}
  ~DecodedTensor() override { cache_->forget(this); }

  void read(const Box& box, std::span<std::byte> out) const override {
    const auto item = cache_->acquire(this, bytes());
    {
      const std::scoped_lock lock(item->mutex);
      fill(*item);
    }
    item->values->read(box, out);
    cache_->count_served(*item, out.size());
  }

  bool prepare() const override {
    const auto item = cache_->try_acquire(this, bytes());
    if (!item) return true;
    const std::unique_lock lock(item->mutex, std::try_to_lock);
    if (lock) fill(*item);
    return lock.owns_lock();
  }

 private:
  /// Needs the item's mutex.
  void fill(DecodeCache::Item& item) const {
    if (item.values) return;
    item.is_decoding = true;
    const std::shared_ptr<void> done(nullptr, [&](void*) { item.is_decoding = false; });
    item.values = decode_();
  }

  std::shared_ptr<DecodeCache> cache_;
  std::function<Tensor()> decode_;
};

}  // namespace

std::shared_ptr<DecodeCache> make_decode_cache() { return std::make_shared<DecodeCache>(); }

Tensor decoded_tensor(TensorType type, std::shared_ptr<DecodeCache> cache,
                      std::function<Tensor()> decode) {
  return Tensor(
      std::make_shared<DecodedTensor>(std::move(type), std::move(cache), std::move(decode)));
}

Tensor filled_tensor(const TensorType& type, std::shared_ptr<DecodeCache> cache,
                     std::function<void(std::span<std::byte>)> fill) {
  return decoded_tensor(type, std::move(cache), [type, fill = std::move(fill)] {
    Buffer memory = allocate(type.bytes());
    fill(memory.span);
    return memory_tensor(type, Bytes::of(std::move(memory)));
  });
}

}  // namespace tensorkeep
