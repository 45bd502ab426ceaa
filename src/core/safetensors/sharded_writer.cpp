#include <algorithm>
#include <deque>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "core/safetensors/checksum_output.hpp"
#include "core/safetensors/file_plan.hpp"
#include "core/safetensors/shard_set.hpp"
#include "core/safetensors/staged.hpp"
#include "core/tensor/passing_sink.hpp"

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
    ChecksumOutput& output = outputs.emplace_back(file, set.output(outputs.size()));
    const WriteHints hints = output.prepare(file.size);
    plan.hints.in_order |= hints.in_order;
    plan.hints.aligned |= hints.aligned;
    // The largest writes set the pace, since their size bounds how many fit in memory.
    if (std::pair(hints.write_bytes, hints.depth) >
        std::pair(plan.hints.write_bytes, plan.hints.depth)) {
      plan.hints.write_bytes = hints.write_bytes;
      plan.hints.depth = hints.depth;
    }
    passes = std::max(passes, output.read_ahead_if_in_order(file, options));
  }
  for (FilePlan& file : files) {
    for (Placement& placement : file.placements) {
      placement.offset += next_start;
      plan.placements.push_back(std::move(placement));
    }
    starts.push_back(next_start);
    next_start = checked_add(next_start, round_up(file.size, tile_size_for(plan.hints)));
  }
  PassingSink sink(std::move(plan), [&](std::uint64_t offset, auto bytes) {
    const auto start = std::ranges::upper_bound(starts, offset) - 1;
    outputs[start - starts.begin()].write(offset - *start, bytes);
  });
  Stats stats = transfer({}, sink, options);
  for (ChecksumOutput& output : outputs) output.prepare_commit();
  stats.passes = passes;
  return stats;
}

}  // namespace

Staged stage_shards(const Checkpoint& checkpoint, const std::shared_ptr<OutputFolder>& folder,
                    const ShardOptions& options) {
  if (options.max_shard_bytes == 0) {
    fail(ErrorCode::invalid_argument, "the largest shard size must be more than 0");
  }
  if (!is_entry_name(options.stem) || options.stem.starts_with('.')) {
    fail(ErrorCode::invalid_argument,
         "{} cannot be the stem of shards. Give the start of a file's name, such as 'model'",
         quote(options.stem));
  }
  const std::string& name = folder->location().text();
  return with_file(name, [&] {
    std::vector<Checkpoint> shards = split(checkpoint, options.max_shard_bytes);
    std::vector<FilePlan> files;
    files.reserve(shards.size());
    for (const Checkpoint& shard : shards) files.push_back(plan_file(shard, options.checksum));
    // Moving the vector leaves the names that the plans point to where they are.
    const auto set = std::make_shared<ShardSet>(folder, options.stem, std::move(shards));
    const Stats stats = write_shards(*set, std::move(files), options.transfer);
    set->stage_index();
    return Staged(stats, name, [set] { set->commit(); });
  });
}

}  // namespace tensorkeep
