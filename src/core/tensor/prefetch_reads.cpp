#include "core/tensor/prefetch_reads.hpp"

#include <optional>

#include "core/base/interruption.hpp"
#include "core/io/shared_reads.hpp"
#include "core/tensor/read_batch.hpp"

namespace tensorkeep::prefetch {
namespace {

void allocate_for(const Parts& parts) {
  if (parts.size() == 1) {
    Item& item = *parts.front().first;
    const std::scoped_lock lock(item.allocating);
    // Pages that no read has reached take no memory.
    if (!item.memory.owner) item.memory = allocate(item.bytes());
    return;
  }
  std::vector<std::uint64_t> sizes;
  sizes.reserve(parts.size());
  for (const auto& [item, stretch] : parts) sizes.push_back(item->bytes());
  std::vector<Buffer> buffers = allocate_each(sizes);
  for (std::size_t index = 0; index < parts.size(); ++index)
    parts[index].first->memory = std::move(buffers[index]);
}

void read_parts(const Parts& parts, std::span<std::byte> staging) {
  std::vector<std::optional<std::string_view>> names;
  names.reserve(parts.size());
  ReadBatch batch;
  for (const auto& [item, stretch] : parts) {
    const auto [offset, size] = stretch.range;
    const std::span out = staging.empty() ? item->memory.span.subspan(offset, size)
                                          : staging.subspan(stretch.staged_at, size);
    batch.add(names.emplace_back(item->entry.name), item->entry.tensor, offset, out);
  }
  batch.flush();
}

}  // namespace

void perform(const std::shared_ptr<Read>& read, const Parts& parts, const Prefetcher::Lend& lend) {
  try {
    const InterruptionScope interruption([&] {
      if (read.use_count() == 1) fail(ErrorCode::cancelled, "the tensor is no longer wanted");
    });
    // Nothing tells that other processes take the same tensors, and servers' ranks usually do.
    const SharedReads shared;
    std::optional<PendingChecks::Scope> checks_wait;
    if (parts.size() == 1) checks_wait.emplace(parts.front().first->checks);
    if (lend) {
      read->staging = lend();
    } else {
      allocate_for(parts);
    }
    read_parts(parts, read->staging.span);
  } catch (...) {
    read->failure = std::current_exception();
  }
  read->is_done = true;
}

}  // namespace tensorkeep::prefetch
