#include <algorithm>
#include <optional>
#include <utility>

#include "base/arithmetic.hpp"
#include "safetensors/file_plan.hpp"
#include "safetensors/repeating_progress.hpp"
#include "safetensors/shard_set.hpp"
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
class ShardSink final : public Sink {
 public:
  ShardSink(std::filesystem::path folder, std::uint64_t max_bytes, FileOutputOptions options)
      : folder_(std::move(folder)), max_bytes_(max_bytes), options_(std::move(options)) {}

  SinkPlan begin(const Checkpoint& checkpoint) override {
    shards_ = split(checkpoint, max_bytes_);
    SinkPlan plan;
    std::vector<std::uint64_t> sizes;
    std::uint64_t start = 0;
    for (const Checkpoint& shard : shards_) {
      FilePlan file = plan_file(shard);
      for (Placement& placement : file.placements) {
        placement.offset += start;
        plan.placements.push_back(std::move(placement));
      }
      starts_.push_back(start);
      sizes.push_back(file.size);
      start = checked_add(start, round_up(file.size, tile_bytes));
    }

    set_.emplace(folder_, shards_, options_);
    for (std::size_t position = 0; position < sizes.size(); ++position) {
      const WriteHints hints = set_->output(position).prepare(sizes[position]);
      plan.hints.in_order |= hints.in_order;
      plan.hints.aligned |= hints.aligned;
      plan.hints.depth = std::max(plan.hints.depth, hints.depth);
    }
    return plan;
  }

  void write(std::uint64_t offset, std::span<const std::byte> bytes) override {
    const auto start = std::ranges::upper_bound(starts_, offset) - 1;
    set_->output(static_cast<std::size_t>(start - starts_.begin())).write(offset - *start, bytes);
  }

  void finish() override { set_->commit(); }

 private:
  std::filesystem::path folder_;
  std::uint64_t max_bytes_;
  FileOutputOptions options_;
  std::vector<Checkpoint> shards_;
  std::vector<std::uint64_t> starts_;
  std::optional<ShardSet> set_;
};

}  // namespace

Stats save_sharded(const Checkpoint& checkpoint, const std::filesystem::path& folder,
                   const ShardOptions& options) {
  if (options.max_shard_bytes == 0) {
    fail(ErrorCode::invalid_argument, "the largest shard size must be more than 0");
  }
  RepeatingProgress progress(options.transfer);
  ShardSink sink(folder, options.max_shard_bytes,
                 {.durable = options.durable, .whole_pages = true, .on_wait = progress.repeater()});
  return with_file(folder.native(), [&] { return transfer(checkpoint, sink, progress.options()); });
}

}  // namespace tensorkeep
