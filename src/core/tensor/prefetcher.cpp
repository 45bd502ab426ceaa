#include "core/tensor/prefetcher.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <deque>
#include <limits>
#include <map>
#include <unordered_map>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/background.hpp"
#include "core/base/interruption.hpp"
#include "core/base/workers.hpp"
#include "core/tensor/prefetch_reads.hpp"
#include "core/tensor/read_profile.hpp"

namespace tensorkeep {
namespace {

using prefetch::Item;
using prefetch::Read;
using ItemPointer = std::shared_ptr<Item>;
/// What is dropped under the background's lock waits here, to be destroyed after it.
using Discarded = std::vector<std::shared_ptr<const void>>;

/// How much memory the reads of a process may hold.
struct Allowance {
  /// For tensors that nobody has asked for yet.
  std::uint64_t ahead;
  /// With those that a caller is waiting for.
  std::uint64_t asked;
};
constexpr Allowance owned_allowance{192 * mib, std::numeric_limits<std::uint64_t>::max()};
// With a ring's 24 buffers, this stays under 256 MB of pinned memory.
constexpr Allowance staged_allowance{28 * tile_bytes, 36 * tile_bytes};

constexpr std::size_t most_tensors_in_a_read = 256;
constexpr std::uint64_t staging_alignment = 256;

/// Lets a long `take` be interrupted, without the cost of asking after every read.
class InterruptionTimer {
 public:
  bool is_due() const { return Clock::now() >= due_; }
  void poll_if_due() {
    if (!is_due()) return;
    InterruptionScope::poll();
    due_ = Clock::now() + period;
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds period{interruption_milliseconds};
  Clock::time_point due_ = Clock::now() + period;
};

void discard(ItemPointer item, Discarded& discarded) {
  for (auto& [stretch, read] : item->reads) discarded.push_back(std::move(read));
  item->reads.clear();
  discarded.push_back(std::move(item));
}

}  // namespace

class Prefetcher::Queue final : public Background::Errand {
 public:
  Queue(unsigned most_threads, Lend lend)
      : most_threads_(most_threads),
        lend_(std::move(lend)),
        allowance_(lend_ ? staged_allowance : owned_allowance),
        budget_(budget_for(static_cast<bool>(lend_))),
        threads_(worker_count(most_threads, 0)) {
    const auto lock = background_.lock();
    budget_.queues.push_back(this);
  }
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  ~Queue() override {
    rest(true);
    const auto lock = background_.lock();
    background_.remove(*this);
    std::erase(budget_.queues, this);
  }

  void add(std::vector<Entry> entries) {
    std::uint64_t total = 0;
    for (const Entry& entry : entries) total += entry.tensor.bytes();
    ProfileSample sample(total);
    for (const Entry& entry : entries) sample.pass(entry.tensor);
    Discarded discarded;
    const auto lock = background_.lock();
    adapt_to(sample.profile());
    background_.add(*this);
    for (Entry& entry : entries) {
      if (entry.tensor.bytes() == 0) continue;
      if (ItemPointer old = remove(entry.key)) discard(std::move(old), discarded);
      insert(std::make_shared<Item>(std::move(entry), next_place_++));
    }
    background_.wake();
  }

  bool holds(std::uint64_t key) const {
    const auto lock = background_.lock();
    return items_.contains(key);
  }

  void cancel_takes() {
    const auto lock = background_.lock();
    for (const ItemPointer& item : asked_) item->is_cancelled = true;
    background_.notify();
  }

  void drop(std::uint64_t key) {
    Discarded discarded;
    const auto lock = background_.lock();
    if (ItemPointer item = remove(key)) discard(std::move(item), discarded);
  }

  Buffer take(const Entry& entry, const Deliver& deliver) {
    const ItemPointer item = ask(entry);
    try {
      receive(item, deliver);
    } catch (...) {
      end_asking(item);
      throw;
    }
    end_asking(item);
    with_tensor(entry.name, [&] { item->checks.run(most_threads_); });
    return std::move(item->memory);
  }

  void rest(bool forget) {
    {
      Discarded discarded;
      const auto lock = background_.lock();
      evict_started_before(std::numeric_limits<std::uint64_t>::max(), discarded);
      phase_ = Phase::paused;
      if (forget) {
        for (auto& [key, item] : items_) discarded.push_back(std::move(item));
        items_.clear();
        unassigned_.clear();
      }
    }
    if (Background::is_in_task()) return;
    auto lock = background_.lock();
    // A file object's read cannot be cancelled, and does no harm while the queue is in use.
    if (!forget && profile_.in_order) return;
    while (running > 0 && asked_.empty() && phase_ == Phase::paused) background_.wait(lock);
    lock.unlock();
    background_.dismiss_idle();
  }

  bool has_task() const override {
    return running < threads_ && (next_asked() != nullptr || next_ahead() != nullptr);
  }

  bool has_work_left() const override {
    return !asked_.empty() || (phase_ != Phase::paused && !unassigned_.empty());
  }

  Background::Task take_task() override {
    if (const ItemPointer* item = next_asked()) return assign(*item, false);
    // The budget is freed without the lock, and only taken under it, so there still is one.
    return assign(*next_ahead(), true);
  }

 private:
  enum class Phase : std::uint8_t { unused, in_use, paused };

  struct Budget {
    std::atomic<std::uint64_t> held{0};
    /// The bytes that callers have taken, which is the measure of time here.
    std::uint64_t clock = 0;
    std::vector<Queue*> queues;
  };

  static Budget& budget_for(bool is_staged) {
    static constinit PerProcess<std::array<Budget, 2>> budgets;
    return budgets.get()[is_staged ? 1 : 0];
  }

  void adapt_to(const ReadProfile& profile) {
    profile_.add(profile);
    threads_ = profile_.in_order ? 1 : worker_count(most_threads_, profile_.reads_in_flight);
  }

  std::uint64_t read_bytes() const {
    return profile_.is_network && !lend_ ? 2 * tile_bytes : tile_bytes;
  }

  void insert(const ItemPointer& item) {
    item->was_queued = true;
    items_[item->entry.key.value()] = item;
    unassigned_[item->place] = item;
  }

  ItemPointer remove(std::optional<std::uint64_t> key) {
    const auto found = key ? items_.find(*key) : items_.end();
    if (found == items_.end()) return nullptr;
    ItemPointer item = std::move(items_.extract(found).mapped());
    unassigned_.erase(item->place);
    return item;
  }

  const ItemPointer* next_asked() const {
    const auto is_unassigned = [](const auto& item) { return item->assigned < item->bytes(); };
    const auto found = std::ranges::find_if(asked_, is_unassigned);
    return found != asked_.end() && budget_.held < allowance_.asked ? &*found : nullptr;
  }

  const ItemPointer* next_ahead() const {
    // A program may start a queue for each of a hundred shards, and then take from one.
    const std::uint64_t limit = phase_ == Phase::in_use ? allowance_.ahead : allowance_.ahead / 4;
    if (phase_ == Phase::paused || unassigned_.empty() || budget_.held + read_bytes() > limit)
      return nullptr;
    const auto found = unassigned_.lower_bound(cursor_);
    return &(found != unassigned_.end() ? found : unassigned_.begin())->second;
  }

  std::shared_ptr<Read> new_read(const Item& item, std::uint64_t bytes) const {
    auto read = std::make_shared<Read>(budget_.held, lend_ ? tile_bytes : bytes);
    read->is_among_others = item.was_queued;
    read->is_from_network = profile_.is_network;
    return read;
  }

  /// Makes a read of the item's next stretch. Ahead of the caller, small neighbours join it.
  Background::Task assign(const ItemPointer& first, bool is_ahead) {
    const Range range{first->assigned, std::min(read_bytes(), first->bytes() - first->assigned)};
    // A caller that outruns the threads would make a network source read ahead by itself, and the
    // threads would then fetch those bytes again.
    const bool outruns = profile_.is_network && first->was_queued && next_ahead() != nullptr;
    const bool takes_neighbours = (is_ahead || outruns) && range.size == first->bytes();
    auto next = takes_neighbours ? unassigned_.upper_bound(first->place) : unassigned_.end();
    prefetch::Parts parts{{first, {range}}};
    std::uint64_t used = range.size;
    for (; next != unassigned_.end() && parts.size() < most_tensors_in_a_read; ++next) {
      const Item& item = *next->second;
      const std::uint64_t start = round_up(used, staging_alignment);
      if (item.assigned > 0 || start + item.bytes() > read_bytes()) break;
      parts.push_back({next->second, {{0, item.bytes()}, start}});
      used = start + item.bytes();
    }

    const std::shared_ptr read = new_read(*first, used);
    Background::Task task = [this, read, parts] { prefetch::perform(read, parts, lend_); };
    // What can fail comes first: no item may be left with a read that nobody does.
    decltype(Item::reads) links;
    for (const auto& [item, stretch] : parts) {
      links.emplace_back(stretch, read);
      if ((is_ahead || item != first) && item->assigned == 0)
        started_.emplace_back(budget_.clock, item->entry.key.value());
    }
    for (const auto& [item, stretch] : parts) {
      item->reads.splice(item->reads.end(), links, links.begin());
      if (item->assigned == 0) item->started_at = budget_.clock;
      item->assigned += stretch.range.size;
      if (item->assigned == item->bytes()) unassigned_.erase(item->place);
    }
    return task;
  }

  /// Frees what was read of older items, which stay queued. Returns whether there were any.
  bool evict_started_before(std::uint64_t time, Discarded& discarded) {
    const std::size_t before = discarded.size();
    for (; !started_.empty(); started_.pop_front()) {
      const auto [started_at, key] = started_.front();
      const auto found = items_.find(key);
      if (found == items_.end()) continue;
      const Item& item = *found->second;
      if (item.assigned == 0 || item.started_at != started_at) continue;
      if (started_at >= time) break;
      const auto fresh = std::make_shared<Item>(item.entry, item.place);
      discard(remove(key), discarded);
      insert(fresh);
    }
    return discarded.size() > before;
  }

  /// Evicts what callers have passed by once half of the budget is held. A caller that keeps up
  /// with its reads never finds all of it held, however little is left for them.
  void make_room(Discarded& discarded) {
    const std::uint64_t age = allowance_.ahead + allowance_.ahead / 2;
    if (budget_.held <= allowance_.ahead / 2 || budget_.clock < age) return;
    for (Queue* queue : budget_.queues) {
      if (queue->evict_started_before(budget_.clock - age, discarded) && queue != this)
        queue->phase_ = Phase::paused;
    }
  }

  ItemPointer ask(const Entry& entry) {
    const bool is_large = entry.tensor.bytes() > tile_bytes;
    const ReadProfile profile = is_large ? profile_of(entry.tensor) : ReadProfile();
    Discarded discarded;
    const auto lock = background_.lock();
    if (is_large) adapt_to(profile);
    phase_ = Phase::in_use;
    background_.add(*this);
    ItemPointer item = remove(entry.key);
    if (item) cursor_ = item->place;
    if (item && item->entry.tensor.dtype() != entry.tensor.dtype())
      discard(std::exchange(item, nullptr), discarded);
    if (!item) item = std::make_shared<Item>(entry, next_place_++);
    evict_started_before(0, discarded);  // only forgets those that were taken
    make_room(discarded);
    asked_.push_back(item);
    return item;
  }

  void end_asking(const ItemPointer& item) {
    Discarded discarded;
    const auto lock = background_.lock();
    std::erase(asked_, item);
    if (!item->reads.empty()) discard(item, discarded);
    background_.wake();
  }

  /// The item's next read once it is done, or nothing when it is time to poll for interruptions.
  decltype(Item::reads) await_read(const ItemPointer& item, const InterruptionTimer& timer) {
    decltype(Item::reads) done;
    auto lock = background_.lock();
    while (item->reads.empty() || !item->reads.front().second->is_done) {
      if (item->reads.empty() && running < threads_) {
        background_.run(lock, *this, assign(item, false));
        continue;
      }
      if (timer.is_due() || item->is_cancelled) return done;
      background_.wake();
      background_.wait(lock);
    }
    done.splice(done.end(), item->reads, item->reads.begin());
    budget_.clock += done.front().first.range.size;
    background_.wake();
    return done;
  }

  /// By itself, on this thread.
  std::shared_ptr<Read> read_again(const ItemPointer& item, const prefetch::Stretch& stretch) {
    auto lock = background_.lock();
    std::shared_ptr read = new_read(*item, stretch.range.size);
    background_.run(lock, *this, [this, read, parts = prefetch::Parts{{item, stretch}}] {
      prefetch::perform(read, parts, lend_);
    });
    return read;
  }

  void receive(const ItemPointer& item, const Deliver& deliver) {
    InterruptionTimer timer;
    for (std::uint64_t received = 0; received < item->bytes(); timer.poll_if_due()) {
      prefetch::check_wanted(*item);
      for (auto& [stretch, read] : await_read(item, timer)) {
        if (read->failure && read->is_worth_retrying) read = read_again(item, stretch);
        if (read->failure) std::rethrow_exception(read->failure);
        received += stretch.range.size;
        if (!deliver) continue;
        const std::span bytes = read->staging.span.subspan(stretch.staged_at, stretch.range.size);
        deliver(stretch.range.offset, {bytes, std::move(read)});
      }
    }
  }

  Background& background_ = Background::get();
  const unsigned most_threads_;
  const Lend lend_;
  const Allowance allowance_;
  Budget& budget_;

  unsigned threads_;
  ReadProfile profile_;
  Phase phase_ = Phase::unused;
  /// What is queued, by key.
  std::unordered_map<std::uint64_t, ItemPointer> items_;
  /// Those with bytes that no read has yet, by place.
  std::map<std::uint64_t, ItemPointer> unassigned_;
  /// When each was begun, and its key; the oldest first.
  std::deque<std::pair<std::uint64_t, std::uint64_t>> started_;
  /// What callers are waiting for. They are no longer queued.
  std::vector<ItemPointer> asked_;
  std::uint64_t next_place_ = 0;
  /// The place of what was last asked for.
  std::uint64_t cursor_ = 0;
};

Prefetcher::Prefetcher(unsigned threads, Lend lend) : threads_(threads), lend_(std::move(lend)) {}

Prefetcher::~Prefetcher() {
  // The task that this thread is in may be the queue's own, so the empty queue is left behind.
  if (Background::is_in_task()) {
    clear();
  } else {
    queue_.destroy();
  }
}

bool Prefetcher::holds(std::uint64_t key) const {
  const Queue* queue = queue_.find();
  return queue != nullptr && queue->holds(key);
}

void Prefetcher::cancel_takes() {
  if (Queue* queue = queue_.find()) queue->cancel_takes();
}

void Prefetcher::queue(std::vector<Entry> entries) {
  queue_.get(threads_, lend_).add(std::move(entries));
}

void Prefetcher::drop(std::uint64_t key) {
  if (Queue* queue = queue_.find()) queue->drop(key);
}

Buffer Prefetcher::take(const Entry& entry) {
  if (entry.tensor.bytes() == 0) return allocate(0);
  return queue_.get(threads_, lend_).take(entry, {});
}

void Prefetcher::take(const Entry& entry, const Deliver& deliver) {
  if (entry.tensor.bytes() > 0) queue_.get(threads_, lend_).take(entry, deliver);
}

void Prefetcher::pause() {
  if (Queue* queue = queue_.find()) queue->rest(false);
}

void Prefetcher::clear() {
  if (Queue* queue = queue_.find()) queue->rest(true);
}

}  // namespace tensorkeep
