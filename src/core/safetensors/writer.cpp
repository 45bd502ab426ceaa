#include <algorithm>
#include <utility>

#include "core/safetensors/checksum_output.hpp"
#include "core/safetensors/write_plan.hpp"
#include "core/tensor/passing_sink.hpp"
#include "tensorkeep/safetensors.hpp"

namespace tensorkeep {
namespace {

class MemoryOutput final : public Output {
 public:
  explicit MemoryOutput(std::byte* start) : start_(start) {}

  WriteHints prepare(std::uint64_t /*size*/) override { return {}; }
  void write(std::uint64_t offset, std::span<const std::byte> bytes) override {
    std::ranges::copy(bytes, start_ + offset);
  }
  void commit() override {}

 private:
  std::byte* start_;
};

}  // namespace

Stats write_plan(FilePlan plan, Output& target, const TransferOptions& options) {
  ChecksumOutput output(plan, target);
  const WriteHints hints = output.prepare(plan.size);
  const unsigned passes = output.read_ahead_if_in_order(plan, options);
  PassingSink sink({std::move(plan.placements), hints},
                   [&](std::uint64_t offset, auto bytes) { output.write(offset, bytes); });
  Stats stats = transfer({}, sink, options);
  output.prepare_commit();
  stats.passes = passes;
  return stats;
}

Stats save(const Checkpoint& checkpoint, Output& output, const TransferOptions& options) {
  const Stats stats = write_plan(plan_file(checkpoint), output, options);
  output.commit();
  return stats;
}

void serialize_into(const Checkpoint& checkpoint,
                    const std::function<std::byte*(std::uint64_t)>& reserve,
                    const TransferOptions& options) {
  FilePlan plan = plan_file(checkpoint);
  std::byte* start = reserve(plan.size);
  if (!plan.checksums.empty()) {
    MemoryOutput output(start);
    write_plan(std::move(plan), output, options);
    return;
  }
  for (Placement& placement : plan.placements) placement.memory = start + placement.offset;
  PassingSink in_place({std::move(plan.placements)}, nullptr);
  transfer({}, in_place, options);
}

Buffer serialize(const Checkpoint& checkpoint, const TransferOptions& options) {
  Buffer buffer;
  serialize_into(
      checkpoint, [&](std::uint64_t size) { return (buffer = allocate(size)).span.data(); },
      options);
  return buffer;
}

}  // namespace tensorkeep
