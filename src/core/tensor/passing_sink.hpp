#pragma once

#include <functional>
#include <utility>

#include "tensorkeep/transfer.hpp"

namespace tensorkeep {

/// The size of the tiles that suit an output.
inline std::uint64_t tile_size_for(const WriteHints& hints) {
  return hints.write_bytes > 0 ? hints.write_bytes : tile_bytes;
}

/// Hands each tile of a given plan to a function.
class PassingSink final : public Sink {
 public:
  using Take = std::function<void(std::uint64_t offset, std::span<const std::byte> bytes)>;

  PassingSink(SinkPlan plan, Take take) : plan_(std::move(plan)), take_(std::move(take)) {
    plan_.tile_size = tile_size_for(plan_.hints);
  }

  SinkPlan begin(const Checkpoint& /*checkpoint*/) override { return std::move(plan_); }
  void write(std::uint64_t offset, std::span<const std::byte> bytes) override {
    take_(offset, bytes);
  }

 private:
  SinkPlan plan_;
  Take take_;
};

/// Reads every byte of the tensors, for the faults that doing so finds.
Stats read_through(const Checkpoint& checkpoint, const TransferOptions& options = {});

}  // namespace tensorkeep
