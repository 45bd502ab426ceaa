#include "core/tensor/prefetch_reads.hpp"

#include <algorithm>
#include <new>
#include <optional>

#include "core/base/interruption.hpp"
#include "core/io/read_manner.hpp"
#include "core/tensor/held_bytes.hpp"
#include "core/tensor/read_batch.hpp"
#include "core/tensor/scheduler.hpp"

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

std::span<std::byte> destination_of(const Item& item, const Stretch& stretch,
                                    std::span<std::byte> staging) {
  return staging.empty() ? item.memory.span.subspan(stretch.range.offset, stretch.range.size)
                         : staging.subspan(stretch.staged_at, stretch.range.size);
}

void read_parts(std::span<const Parts::value_type> parts, std::span<std::byte> staging) {
  std::vector<std::optional<std::string_view>> names;
  names.reserve(parts.size());
  ReadBatch batch;
  for (const auto& [item, stretch] : parts) {
    batch.add(names.emplace_back(item->entry.name), item->entry.tensor, stretch.range.offset,
              destination_of(*item, stretch, staging));
  }
  batch.flush();
}

/// The stored bytes that a tensor is computed from in step, as a cast is, or its own.
std::optional<Extent> extent_beneath(const Tensor& tensor) {
  const TensorInputs inputs = tensor.inputs();
  const bool is_in_step = inputs.tensors.size() == 1 && inputs.use == TensorInputs::Use::in_step;
  return is_in_step ? inputs.tensors.front().extent() : tensor.extent();
}

/// Small casts would each make a request, so their inputs are fetched a tile at a time.
void fetch_and_read(std::span<const Parts::value_type> parts, std::span<std::byte> staging) {
  const TransferOptions one_thread{.threads = 1};
  while (!parts.empty()) {
    std::vector<WantedBytes> wanted;
    std::size_t count = 0;
    for (std::uint64_t bytes = 0; count < parts.size() && bytes < tile_bytes; ++count) {
      const Prefetcher::Entry& entry = parts[count].first->entry;
      auto extent = extent_beneath(entry.tensor);
      if (!extent || extent->range.size > tile_bytes) continue;
      bytes += extent->range.size;
      wanted.push_back({std::move(*extent), entry.name});
    }
    Job job(0, one_thread);
    const HeldBytes held(std::move(wanted), job, 1, network_request_bytes);
    job.finish();
    const HeldBytes::Scope scope(&held);
    for (const auto& [item, stretch] : parts.first(count))
      item->entry.tensor.read_bytes(0, destination_of(*item, stretch, staging));
    parts = parts.subspan(count);
  }
}

}  // namespace

void check_wanted(const Item& item) {
  if (item.is_cancelled) fail(ErrorCode::cancelled, "prefetch loader closed");
}

void perform(const std::shared_ptr<Read>& read, const Parts& parts, const Prefetcher::Lend& lend) {
  try {
    const InterruptionScope interruption([&] {
      check_wanted(*parts.front().first);
      if (read.use_count() == 1) fail(ErrorCode::cancelled, "the tensor is no longer wanted");
    });
    // Nothing tells that other processes take the same tensors, and servers' ranks usually do.
    const ReadManner::Scope manner(
        {.is_shared = true, .is_dense = read->is_among_others, .owns_memory = true});
    std::optional<PendingChecks::Scope> checks_wait;
    if (parts.size() == 1) checks_wait.emplace(parts.front().first->checks);
    if (lend) {
      read->staging = lend();
    } else {
      allocate_for(parts);
    }
    const auto is_computed = [](const auto& part) { return !part.first->entry.tensor.extent(); };
    if (read->is_from_network && parts.size() > 1 && std::ranges::any_of(parts, is_computed)) {
      fetch_and_read(parts, read->staging.span);
    } else {
      read_parts(parts, read->staging.span);
    }
  } catch (const std::bad_alloc&) {
    read->failure = std::current_exception();
    read->is_worth_retrying = true;
  } catch (...) {
    read->failure = std::current_exception();
    read->is_worth_retrying = parts.size() > 1;
  }
  read->is_done = true;
}

}  // namespace tensorkeep::prefetch
