#include "tensorkeep/transfer.hpp"

#include <algorithm>

#include "core/base/arithmetic.hpp"
#include "core/base/memory.hpp"
#include "core/io/read_manner.hpp"
#include "core/tensor/first_pass.hpp"
#include "core/tensor/ordered_tiles.hpp"
#include "core/tensor/own_transfer.hpp"
#include "core/tensor/scheduler.hpp"
#include "core/tensor/tiles.hpp"

namespace tensorkeep {
namespace {

// In so large a transfer, a huge page more at the ends of a range is little.
constexpr std::uint64_t dense_from = 64 * mib;
// So that readers go on while the writer waits.
constexpr unsigned spare_ordered_tiles = 4;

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
  checked_add(end, longest_tile_bytes);
  return total;
}

Pace pace_of(const SinkPlan& plan, std::uint64_t total, unsigned requested) {
  const std::uint64_t tile = plan.tile_size;
  if (tile == 0 || tile % mib != 0)
    fail(ErrorCode::invalid_argument, "a sink's tiles must be a whole number of MiB");
  const bool may_read_ahead = plan.hints.depth > 0 && plan.hints.write_bytes > 0;
  if ((plan.hints.in_order && !may_read_ahead) || total <= tile_bytes) return {.task_bytes = tile};
  ProfileSample sample(total);
  for (const Placement& placement : plan.placements) sample.pass(placement.tensor);
  const bool is_staged = plan.placements.front().memory == nullptr;
  if (plan.hints.in_order && (!is_staged || plan.hints.aligned)) return {.task_bytes = tile};
  Pace pace = choose_pace(sample.profile(), {.bytes = total,
                                             .thread_memory = is_staged ? tile : 0,
                                             .writes_in_flight = plan.hints.depth,
                                             .most_threads = requested});
  if (is_staged) pace.task_bytes = tile;
  // The parts of a huge file are large, and the depth is how many of them fit in memory.
  if (tile > tile_bytes && plan.hints.depth > 0)
    pace.threads = std::min(pace.threads, plan.hints.depth);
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

Stats move_all(const Checkpoint& checkpoint, Sink& sink, const TransferOptions& options,
               bool owns_placements) {
  SinkPlan plan = sink.begin(checkpoint);
  const std::uint64_t total = normalise(plan.placements);
  Job job(total, options);
  FirstPasses passes;
  for (const Placement& placement : plan.placements) passes.find_in(placement.tensor);
  passes.run_before(job);

  const Pace pace = pace_of(plan, total, options.threads);
  TileQueue tiles = pace.is_by_request ? TileQueue(plan.placements, total, pace.threads)
                                       : TileQueue(plan.placements, pace.task_bytes);
  const auto move = [&](const Tile& tile, const auto& step) {
    const bool is_staged = tile.placements.front().memory == nullptr;
    const ReadManner::Scope manner(
        {.is_dense = total >= dense_from, .owns_memory = owns_placements || is_staged});
    if (pace.threads > 1) prepare_ahead(tile, plan.placements);
    job.advance(step());
  };
  if (plan.hints.in_order && pace.threads > 1) {
    OrderedTiles ordered(tiles, sink, pace.threads + spare_ordered_tiles);
    job.run(pace.threads, ordered, [&](const OrderedTiles::Task& task) {
      move(task.tile, [&] { return ordered.read(task); });
    });
    ordered.finish();
  } else {
    job.run(pace.threads, tiles, [&](const Tile& tile) {
      move(tile, [&] { return move_tile(tile, sink, plan.hints); });
    });
  }
  const Stats stats = job.finish();
  sink.finish();
  return stats;
}

}  // namespace

Stats transfer(const Checkpoint& checkpoint, Sink& sink, const TransferOptions& options) {
  return move_all(checkpoint, sink, options, false);
}

Stats transfer_to_own_memory(const Checkpoint& checkpoint, Sink& sink,
                             const TransferOptions& options) {
  return move_all(checkpoint, sink, options, true);
}

}  // namespace tensorkeep
