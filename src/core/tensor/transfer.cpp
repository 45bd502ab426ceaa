#include "tensorkeep/transfer.hpp"

#include <algorithm>
#include <atomic>

#include "core/base/arithmetic.hpp"
#include "core/base/interruption.hpp"
#include "core/base/memory.hpp"
#include "core/base/pending_checks.hpp"
#include "core/base/workers.hpp"
#include "core/tensor/tiles.hpp"

namespace tensorkeep {
namespace {

constexpr std::uint64_t largest_tile = 8 * tile_bytes;
// Each holds a tile of memory.
constexpr unsigned most_staging_depth = 16;

/// Drops empty tensors, checks the rest of the plan and returns its size in bytes.
std::uint64_t normalise(std::vector<Placement>& placements) {
  std::erase_if(placements, [](const Placement& each) { return each.tensor.bytes() == 0; });
  std::uint64_t total = 0;
  std::uint64_t end = 0;
  for (const Placement& placement : placements) {
    const bool mixed = (placement.memory == nullptr) != (placements.front().memory == nullptr);
    if (placement.offset < end || mixed) {
      fail(ErrorCode::invalid_argument,
           "a sink's placements must ascend with no overlap, and all or none must have memory");
    }
    end = checked_add(placement.offset, placement.tensor.bytes());
    total += placement.tensor.bytes();
  }
  checked_add(end, largest_tile);
  return total;
}

/// Asking costs system calls, so only tensors at a few even steps through the bytes are asked.
unsigned sample_read_depth(std::span<const Placement> placements, std::uint64_t total) {
  constexpr std::uint64_t samples = 8;
  unsigned depth = 0;
  std::uint64_t passed = 0;
  std::uint64_t next_sample = total / samples / 2;
  for (const Placement& placement : placements) {
    passed += placement.tensor.bytes();
    if (passed <= next_sample) continue;
    depth = std::max(depth, placement.tensor.depth());
    next_sample = passed + total / samples;
  }
  return depth;
}

struct Pace {
  unsigned threads = 1;
  std::uint64_t tile = tile_bytes;
};

Pace choose_pace(const SinkPlan& plan, std::uint64_t total, unsigned requested) {
  if (plan.hints.in_order || total <= tile_bytes) return {};
  const unsigned read_depth = sample_read_depth(plan.placements, total);
  if (read_depth == 1) return {};
  const bool is_staged = plan.placements.front().memory == nullptr;
  const unsigned depth =
      std::max(plan.hints.depth, is_staged ? std::min(read_depth, most_staging_depth) : read_depth);
  Pace pace{static_cast<unsigned>(
      std::min<std::uint64_t>(worker_count(requested, depth), divide_up(total, tile_bytes)))};
  if (is_staged || read_depth < network_depth) return pace;
  // Each request costs a round trip, so they are long, and as many for each connection.
  const std::uint64_t share = divide_up(total, pace.threads);
  pace.tile = round_up(divide_up(share, divide_up(share, largest_tile)), 64 * kib);
  return pace;
}

std::uint64_t stage_tile(const Tile& tile, Sink& sink, std::span<std::byte> staging) {
  const std::uint64_t placed = read_tile(tile, staging.first(tile.range.size));
  sink.write(tile.range.offset, staging.first(tile.range.size));
  return placed;
}

std::uint64_t move_tile(const Tile& tile, Sink& sink, const WriteHints& hints) {
  if (tile.placements.front().memory != nullptr) return read_tile(tile, {});
  if (const Buffer lent = sink.staging(); lent.owner) return stage_tile(tile, sink, lent.span);
  if (const auto bytes = hints.aligned ? std::nullopt : view_tile(tile)) {
    sink.write(tile.range.offset, bytes->span);
    return tile.range.size;
  }
  return stage_tile(tile, sink, Scratch(tile.range.size).span());
}

}  // namespace

Stats transfer(const Checkpoint& checkpoint, Sink& sink, const TransferOptions& options) {
  SinkPlan plan = sink.begin(checkpoint);
  const std::uint64_t total = normalise(plan.placements);
  const Pace pace = choose_pace(plan, total, options.threads);
  TileQueue tiles(plan.placements, pace.tile);
  std::atomic<std::uint64_t> done{0};
  PendingChecks checks;

  const auto work = [&](unsigned worker, const std::atomic<bool>& stop) {
    const PendingChecks::Scope checks_wait(checks);
    while (!stop) {
      const auto tile = tiles.next();
      if (!tile) return;
      if (worker == 0 && options.progress) options.progress(done, total);
      if (pace.threads > 1) prepare_ahead(*tile, plan.placements);
      done += move_tile(*tile, sink, plan.hints);
    }
  };
  const unsigned threads = [&] {
    // The report of the end comes once, when every thread has ended.
    const InterruptionScope scope([&] {
      if (options.progress && total > 0) options.progress(std::min(done.load(), total - 1), total);
    });
    const unsigned started = run_workers(pace.threads, work);
    checks.run(options.threads);
    return started;
  }();
  if (options.progress) options.progress(total, total);
  sink.finish();
  return {total, threads};
}

}  // namespace tensorkeep
