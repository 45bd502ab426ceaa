#include "core/tensor/held_bytes.hpp"

#include <algorithm>
#include <atomic>
#include <utility>

#include "core/tensor/gather.hpp"
#include "core/tensor/read_batch.hpp"
#include "core/tensor/scheduler.hpp"

namespace tensorkeep {
namespace {

thread_local const HeldBytes* held_in_scope = nullptr;

std::span<const std::byte> find_in_scope(const Source& source, Range range) {
  return held_in_scope != nullptr ? held_in_scope->find(source, range)
                                  : std::span<const std::byte>();
}

/// Sources stay in the order in which they came, as the members of an archive lie in that order.
void sort_by_place(std::vector<WantedBytes>& wanted) {
  std::map<const Source*, std::size_t> ranks;
  for (const WantedBytes& each : wanted) ranks.emplace(each.extent.source.get(), ranks.size());
  std::ranges::sort(wanted, {}, [&](const WantedBytes& each) {
    return std::pair(ranks.at(each.extent.source.get()), each.extent.range.offset);
  });
}

class IndexQueue {
 public:
  explicit IndexQueue(std::size_t count) : count_(count) {}

  std::optional<std::size_t> next() {
    const std::size_t index = next_++;
    return index < count_ ? std::optional(index) : std::nullopt;
  }

 private:
  std::size_t count_;
  std::atomic<std::size_t> next_{0};
};

}  // namespace

HeldBytes::Scope::Scope(const HeldBytes* held) : outer_(std::exchange(held_in_scope, held)) {}

HeldBytes::Scope::~Scope() { held_in_scope = outer_; }

HeldBytes::HeldBytes(std::vector<WantedBytes> wanted, Job& job, unsigned threads,
                     std::uint64_t request_bytes) {
  if (wanted.empty()) return;
  sort_by_place(wanted);
  const std::vector<std::size_t> ends = lay_out(wanted, request_bytes);
  memory_ = allocate(segments_.back().place + segments_.back().wanted.extent.range.size);
  IndexQueue tasks(ends.size());
  const auto fetch = [&](std::size_t task) {
    ReadBatch batch;
    for (std::size_t at = task > 0 ? ends[task - 1] : 0; at < ends[task]; ++at) {
      const auto& [part, place] = segments_[at];
      batch.add(part.name, part.extent, 0, memory_.span.subspan(place, part.extent.range.size));
    }
    batch.flush();
  };
  job.run(static_cast<unsigned>(std::min<std::size_t>(threads, ends.size())), tasks, fetch);
}

std::vector<std::size_t> HeldBytes::lay_out(const std::vector<WantedBytes>& sorted,
                                            std::uint64_t request_bytes) {
  std::vector<std::size_t> ends;
  std::uint64_t place = 0;
  std::uint64_t task_start = 0;
  std::uint64_t covered = 0;
  const auto end_task = [&] {
    ends.push_back(segments_.size());
    task_start = place;
  };
  for (const auto& [extent, name] : sorted) {
    const auto [source, is_new] = sources_.emplace(extent.source.get(), Range{segments_.size(), 0});
    if (is_new) covered = 0;
    // Another source takes a request of its own in any case, which need not wait for this one.
    if (is_new && place - task_start >= tile_bytes) end_task();
    covered = std::max(covered, extent.range.offset);
    while (covered < extent.range.exclusive_end()) {
      const std::uint64_t size =
          std::min(extent.range.exclusive_end() - covered, task_start + request_bytes - place);
      segments_.push_back({{{extent.source, {covered, size}}, name}, place});
      ++source->second.size;
      covered += size;
      place += size;
      if (place - task_start == request_bytes) end_task();
    }
  }
  if (place > task_start) end_task();
  return ends;
}

std::span<const std::byte> HeldBytes::find(const Source& source, Range range) const {
  const auto known = sources_.find(&source);
  if (known == sources_.end() || range.size == 0) return {};
  const auto segments = std::span(segments_).subspan(known->second.offset, known->second.size);
  const auto place_of = [&](std::uint64_t offset) -> std::optional<std::uint64_t> {
    const auto segment = std::ranges::upper_bound(segments, offset, {}, [](const Segment& each) {
      return each.wanted.extent.range.exclusive_end();
    });
    if (segment == segments.end() || segment->wanted.extent.range.offset > offset) return {};
    return segment->place + (offset - segment->wanted.extent.range.offset);
  };
  const auto first = place_of(range.offset);
  // The ends are as far apart in memory as in the source only if nothing between them is missing.
  if (!first || place_of(range.exclusive_end() - 1) != *first + range.size - 1) return {};
  return memory_.span.subspan(*first, range.size);
}

std::optional<Bytes> view_stored(const Source& source, Range range) {
  const auto held = find_in_scope(source, range);
  return held.empty() ? source.view(range) : Bytes{held, nullptr};
}

void read_stored(const Source& source, std::uint64_t offset, std::span<std::byte> out) {
  const auto held = find_in_scope(source, {offset, out.size()});
  if (held.empty()) return source.read_at(offset, out);
  std::ranges::copy(held, out.begin());
}

void scan_stored(const Source& source, Range range, const Source::Visitor& visit) {
  const auto held = find_in_scope(source, range);
  if (held.empty()) return source.scan(range, visit);
  visit(held);
}

bool is_held(const Tensor& tensor) {
  if (held_in_scope == nullptr) return false;
  const auto extent = footprint_of(tensor);
  return extent && !held_in_scope->find(*extent->source, extent->range).empty();
}

}  // namespace tensorkeep
