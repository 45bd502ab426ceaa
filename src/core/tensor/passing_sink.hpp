#pragma once

#include <functional>
#include <utility>

#include "tensorkeep/transfer.hpp"

namespace tensorkeep {

/// Hands each tile of a given plan to a function.
class PassingSink final : public Sink {
 public:
  using Take = std::function<void(std::uint64_t offset, std::span<const std::byte> bytes)>;

  PassingSink(SinkPlan plan, Take take) : plan_(std::move(plan)), take_(std::move(take)) {}

  SinkPlan begin(const Checkpoint& /*checkpoint*/) override { return std::move(plan_); }
  void write(std::uint64_t offset, std::span<const std::byte> bytes) override {
    take_(offset, bytes);
  }

 private:
  SinkPlan plan_;
  Take take_;
};

/// Reads every byte of the tensors, for the faults that doing so finds.
inline Stats read_through(const Checkpoint& checkpoint, const TransferOptions& options = {}) {
  SinkPlan plan;
  std::uint64_t offset = 0;
  for (const auto& [name, tensor] : checkpoint.tensors) {
    plan.placements.push_back({tensor, name, offset});
    offset += tensor.bytes();
  }
  PassingSink sink(std::move(plan), [](auto...) {});
  return transfer(checkpoint, sink, options);
}

}  // namespace tensorkeep
