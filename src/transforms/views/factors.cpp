#include "transforms/views/factors.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <deque>

#include "core/base/arithmetic.hpp"
#include "core/base/interruption.hpp"
#include "core/kernels/low_rank.hpp"
#include "tensorkeep/transform.hpp"

namespace tensorkeep {
namespace {

using Loaded = std::shared_ptr<const LoadedFactors>;

/// The oldest come first.
class LatestFactors {
 public:
  Loaded find(const Factors* owner) {
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find(entries_.rbegin(), entries_.rend(), owner, &Entry::owner);
    return found != entries_.rend() ? found->loaded : nullptr;
  }

  void add(const Factors* owner, Loaded loaded) {
    const std::scoped_lock lock(mutex_);
    const std::uint64_t own = (loaded->up.size() + loaded->down.size()) * sizeof(float);
    entries_.push_back({owner, std::move(loaded), own});
    std::uint64_t total = 0;
    for (const Entry& entry : entries_) total += entry.bytes;
    while (entries_.size() > most_entries || (total > most_bytes && entries_.size() > 2)) {
      total -= entries_.front().bytes;
      entries_.pop_front();
    }
  }

  void remove(const Factors* owner) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(entries_, [&](const Entry& entry) { return entry.owner == owner; });
  }

 private:
  static constexpr std::uint64_t most_bytes = 32 * mib;
  static constexpr std::size_t most_entries = 256;

  struct Entry {
    const Factors* owner;
    Loaded loaded;
    std::uint64_t bytes;
  };

  std::mutex mutex_;
  std::deque<Entry> entries_;
};

PerProcess<LatestFactors> latest_factors;

std::vector<float> finite_floats(const Tensor& factor) {
  std::vector<float> values = cast(factor, DType::f32).values<float>();
  // With no early exit, so that it vectorises.
  unsigned has_others = 0;
  for (const float value : values) has_others |= static_cast<unsigned>(!std::isfinite(value));
  if (has_others == 0) return values;
  fail(ErrorCode::corrupt,
       "the adapter has a NaN or an infinity here, which would spread over the weight. Its "
       "training has probably diverged; use an earlier checkpoint");
}

}  // namespace

Factors::Factors(Tensor up, Tensor down, std::string name, std::string file)
    : up_(std::move(up)), down_(std::move(down)), name_(std::move(name)), file_(std::move(file)) {}

Factors::~Factors() {
  if (LatestFactors* latest = latest_factors.find()) latest->remove(this);
  loading_.destroy();
}

Loaded Factors::load() const {
  LatestFactors& latest = latest_factors.get();
  if (Loaded found = latest.find(this)) return found;
  std::unique_lock turn(loading_.get(), std::defer_lock);
  while (!turn.try_lock_until(std::chrono::system_clock::now() +
                              std::chrono::milliseconds(interruption_milliseconds)))
    InterruptionScope::poll();
  if (Loaded found = latest.find(this)) return found;

  const auto read = [&](const Tensor& factor) {
    return with_file(file_,
                     [&] { return with_tensor(name_, [&] { return finite_floats(factor); }); });
  };
  const auto loaded = std::make_shared<LoadedFactors>();
  loaded->up = read(up_);
  // An odd number of cache lines, so that the rows do not compete for one set of the cache.
  constexpr std::size_t line = 16;
  loaded->down_stride = (divide_up(columns() + product_margin, line) | 1U) * line;
  loaded->down.resize(rank() * loaded->down_stride);
  const std::vector<float> down = read(down_);
  for (std::size_t row = 0; row < rank(); ++row)
    std::copy_n(&down[row * columns()], columns(), &loaded->down[row * loaded->down_stride]);
  latest.add(this, loaded);
  return loaded;
}

}  // namespace tensorkeep
