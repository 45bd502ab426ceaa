#include "lookahead.hpp"

#include <algorithm>
#include <atomic>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/platform/pages.hpp"
#include "core/tensor/read_profile.hpp"
#include "devices/upload.hpp"
#include "gil.hpp"
#include "tensorkeep/transform.hpp"

namespace tensorkeep::python {
namespace {

// Faults read a smaller local file about as fast.
constexpr std::uint64_t paged_file_from = 8 * mib;
// With smaller tensors on average, the calls cost more than the page faults.
constexpr std::uint64_t faulted_ahead_from = 256 * kib;
// On a network, faults in less than this take several round trips, and read far beyond it.
constexpr std::uint64_t mapped_alone_from = mib;
constexpr std::uint64_t cache_probes = 8;
constexpr std::size_t most_early_views = 256;

/// The bytes of the live views whose pages are read ahead.
std::atomic<std::uint64_t> watched_bytes{0};

/// More would push the first pages out of the cache before the program came to them.
std::uint64_t most_watched_bytes() {
  static const std::uint64_t half_of_memory = platform::memory_limit("/") / 2;
  return half_of_memory;
}

/// Views of one mapping share its owner. This gives each one of its own, which ends with it.
class WatchedView {
 public:
  explicit WatchedView(Buffer view) : view_(std::move(view)) { watched_bytes += view_.span.size(); }
  WatchedView(const WatchedView&) = delete;
  WatchedView& operator=(const WatchedView&) = delete;
  ~WatchedView() { watched_bytes -= view_.span.size(); }

 private:
  Buffer view_;
};

Buffer watched(const Buffer& view) { return {view.span, std::make_shared<WatchedView>(view)}; }

}  // namespace

Lookahead::Lookahead(SafetensorsFile file, std::shared_ptr<const FileSource> local,
                     std::optional<Buffer> mapping)
    : file_(std::move(file)), local_(std::move(local)), mapping_(std::move(mapping)) {}

Lookahead::~Lookahead() {
  if (!owned_ && !staged_) return;
  const ReleasedGil released;
  owned_.reset();
  staged_.reset();
}

AccessForecast& Lookahead::forecast() {
  return forecast_ ? *forecast_ : forecast_.emplace(file_.header());
}

void Lookahead::forget(std::size_t index, const Prefetcher* except) {
  expected_pages_.erase(index);
  for (Prefetcher* each : {owned_.get(), staged_.get()}) {
    if (each != nullptr && each != except) each->drop(index);
  }
}

std::vector<std::size_t> Lookahead::note(std::size_t index, const Prefetcher* taker) {
  AccessForecast::Change change = forecast().note(index);
  forget(index, taker);
  for (const std::size_t passed : change.withdrawn) forget(passed, nullptr);
  return std::move(change.expected);
}

const PageReadAhead& Lookahead::pages() { return pages_ ? *pages_ : pages_.emplace(local_); }

bool Lookahead::is_worth_paging() {
  if (is_worth_paging_) return *is_worth_paging_;
  bool is_slow = !local_->is_local();
  const std::uint64_t step = local_->size() / cache_probes;
  for (std::uint64_t probe = 0; probe < cache_probes && !is_slow; ++probe)
    is_slow = local_->is_cold({probe * step, step});
  if (!is_slow && mapping_ && local_->size() / file_.header().size() >= faulted_ahead_from)
    pages_.emplace(*mapping_);
  return is_worth_paging_.emplace(is_slow || pages_);
}

void Lookahead::check_not_truncated() const {
  const auto status = local_->descriptor().status();
  if (!status || status->size >= local_->size()) return;
  // A read words the error, where a page fault would end the process.
  std::byte last{};
  local_->read_at(local_->size() - 1, {&last, 1});
}

void Lookahead::page_in_expected(const std::vector<std::size_t>& expected) {
  for (std::size_t first = 0; first < expected.size();) {
    // Small neighbours make one wish.
    const Reason reason = std::make_shared<char>();
    Range range{file_.header()[expected[first]].range.offset, 0};
    for (; first < expected.size() && range.size < tile_bytes; ++first) {
      const Range next = file_.header()[expected[first]].range;
      if (next.offset != range.exclusive_end()) break;
      range.size += std::min(next.size, AccessForecast::most_bytes);
      expected_pages_[expected[first]] = reason;
    }
    pages().ask(range, PageReadAhead::Edges::outward, reason);
  }
}

std::optional<Buffer> Lookahead::watch(std::size_t index, Range range, Buffer view) {
  const bool is_local = local_->is_local();
  const bool is_whole = range == file_.header()[index].range;
  if (is_worth_paging_ == false || (is_local && (!is_whole || local_->size() < paged_file_from)))
    return view;
  const std::vector<std::size_t> expected =
      is_whole ? note(index, nullptr) : std::vector<std::size_t>();
  const bool is_reading_through = is_whole && forecast().is_reading_through();
  if (is_reading_through && !is_worth_paging()) return view;
  if (!is_local && !is_reading_through && range.size < mapped_alone_from) return std::nullopt;
  if (is_reading_through || !is_local) check_not_truncated();

  if (watched_bytes + range.size <= most_watched_bytes()) {
    view = watched(view);
    // On a network even one tensor takes many round trips.
    if (!is_local && !is_reading_through)
      pages().ask(range, PageReadAhead::Edges::inward, view.owner);
    if (is_whole && (is_reading_through || early_views_.size() < most_early_views))
      early_views_.emplace_back(range, view.owner);
  }
  if (is_reading_through) {
    for (auto& [asked, reason] : std::exchange(early_views_, {}))
      pages().ask(asked, PageReadAhead::Edges::outward, std::move(reason));
    page_in_expected(expected);
  }
  return view;
}

Buffer Lookahead::watch_with_all(Range range, Buffer view) {
  if (watched_bytes + range.size > most_watched_bytes()) return view;
  view = watched(view);
  pages().ask(range, PageReadAhead::Edges::outward, view.owner);
  return view;
}

Prefetcher* Lookahead::before_read(std::size_t index) {
  std::vector<Prefetcher::Entry> entries;
  for (const std::size_t next : note(index, owned_.get()))
    entries.push_back({next, std::string(file_.header()[next].name), file_.tensor_at(next)});
  if (!entries.empty()) {
    if (!owned_) owned_ = std::make_unique<Prefetcher>();
    owned_->queue(std::move(entries));
  }
  return owned_ && owned_->holds(index) ? owned_.get() : nullptr;
}

Prefetcher& Lookahead::staging(const DeviceStream& stream) {
  if (!staged_) staged_ = std::make_unique<Prefetcher>(0, pinned_staging(stream));
  return *staged_;
}

Prefetcher& Lookahead::before_upload(std::size_t index, DType dtype, const DeviceStream& stream) {
  Prefetcher& prefetcher = staging(stream);
  casts_[file_.header()[index].dtype] = dtype;
  std::vector<Prefetcher::Entry> entries;
  for (const std::size_t next : note(index, &prefetcher)) {
    const Tensor stored = file_.tensor_at(next);
    const auto known = casts_.find(stored.dtype());
    entries.push_back({next, std::string(file_.header()[next].name),
                       known == casts_.end() ? stored : cast(stored, known->second)});
  }
  // The program may be using a file object itself between its requests.
  if (!entries.empty() && !profile_of(entries.front().tensor).in_order)
    prefetcher.queue(std::move(entries));
  return prefetcher;
}

void Lookahead::stop() {
  expected_pages_.clear();
  early_views_.clear();
  forecast_.reset();
  for (Prefetcher* each : {owned_.get(), staged_.get()}) {
    if (each != nullptr) without_gil([&] { each->clear(); });
  }
}

}  // namespace tensorkeep::python
