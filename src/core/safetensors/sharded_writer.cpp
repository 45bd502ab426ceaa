#include <algorithm>
#include <deque>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/safetensors/checksum_output.hpp"
#include "core/safetensors/file_plan.hpp"
#include "core/safetensors/repeating_progress.hpp"
#include "core/safetensors/shard_set.hpp"
#include "core/tensor/passing_sink.hpp"
#include "tensorkeep/shards.hpp"

namespace tensorkeep {
namespace {

/// Keeps the tensors' order, so that a layer stays together.
std::vector<Checkpoint> split(const Checkpoint& checkpoint, std::uint64_t max_bytes) {
  std::vector<Checkpoint> shards;
  shards.push_back({.metadata = checkpoint.metadata});
  std::uint64_t bytes = 0;
  for (const auto& [name, tensor] : checkpoint.tensors) {
    if (bytes > 0 && tensor.bytes() > 0 && !fits(bytes, tensor.bytes(), max_bytes)) {
      shards.push_back({.metadata = checkpoint.metadata});
      bytes = 0;
    }
    shards.back().tensors.add(name, tensor);
    bytes += tensor.bytes();
  }
  return shards;
}

/// Lays the shards end to end, each from a new tile, so that one transfer fills them all.
Stats write_shards(ShardSet& set, std::vector<FilePlan> files, const TransferOptions& options) {
  SinkPlan plan;
  std::deque<ChecksumOutput> outputs;
  std::vector<std::uint64_t> starts;
  std::uint64_t next_start = 0;
  unsigned passes = 1;
  for (FilePlan& file : files) {
    ChecksumOutput& output = outputs.emplace_back(file, set.output(starts.size()));
    const WriteHints hints = output.prepare(file.size);
    plan.hints.in_order |= hints.in_order;
    plan.hints.aligned |= hints.aligned;
    plan.hints.depth = std::max(plan.hints.depth, hints.depth);
    passes = std::max(passes, output.read_ahead_if_in_order(file, options));
    for (Placement& placement : file.placements) {
      placement.offset += next_start;
      plan.placements.push_back(std::move(placement));
    }
    starts.push_back(next_start);
    next_start = checked_add(next_start, round_up(file.size, tile_bytes));
  }
  PassingSink sink(std::move(plan), [&](std::uint64_t offset, auto bytes) {
    const auto start = std::ranges::upper_bound(starts, offset) - 1;
    outputs[start - starts.begin()].write(offset - *start, bytes);
  });
  Stats stats = transfer({}, sink, options);
  for (ChecksumOutput& output : outputs) output.write_header();
  stats.passes = passes;
  return stats;
}

}  // namespace

Stats save_sharded(const Checkpoint& checkpoint, const std::filesystem::path& folder,
                   const ShardOptions& options) {
  if (options.max_shard_bytes == 0) {
    fail(ErrorCode::invalid_argument, "the largest shard size must be more than 0");
  }
  RepeatingProgress progress(options.transfer);
  return with_file(folder.native(), [&] {
    const std::vector<Checkpoint> shards = split(checkpoint, options.max_shard_bytes);
    std::vector<FilePlan> files;
    files.reserve(shards.size());
    for (const Checkpoint& shard : shards) files.push_back(plan_file(shard, options.checksum));
    ShardSet set(folder, shards,
                 {.durable = options.durable, .whole_pages = true, .on_wait = progress.repeater()});
    const Stats stats = write_shards(set, std::move(files), progress.options());
    set.commit();
    return stats;
  });
}

}  // namespace tensorkeep
