#include <algorithm>

#include "core/base/fail.hpp"
#include "devices/ring.hpp"

namespace tensorkeep {
namespace {

/// Lays the tensors end to end, so that small ones share a buffer of the ring.
class DeviceSink final : public Sink {
 public:
  DeviceSink(std::span<const std::uint64_t> addresses, const DeviceStream& target)
      : addresses_(addresses), ring_(target) {}

  SinkPlan begin(const Checkpoint& checkpoint) override {
    SinkPlan plan;
    for (const auto& [name, tensor] : checkpoint.tensors) {
      plan.placements.push_back({tensor, name, starts_.back()});
      starts_.push_back(starts_.back() + tensor.bytes());
    }
    return plan;
  }

  Buffer staging() override { return ring_.lend(); }

  void write(std::uint64_t offset, std::span<const std::byte> bytes) override {
    while (!bytes.empty()) {
      const auto next = std::ranges::upper_bound(starts_, offset);
      const auto index = static_cast<std::size_t>(next - starts_.begin()) - 1;
      const std::uint64_t count = std::min<std::uint64_t>(bytes.size(), *next - offset);
      ring_.start_upload(addresses_[index] + (offset - starts_[index]), bytes.first(count));
      offset += count;
      bytes = bytes.subspan(count);
    }
  }

  void finish() override { ring_.wait_for_all(); }

 private:
  std::span<const std::uint64_t> addresses_;
  /// Where each tensor starts, and then where the last ends.
  std::vector<std::uint64_t> starts_{0};
  Ring ring_;
};

}  // namespace

Stats load_to_device(const Checkpoint& checkpoint, std::span<const std::uint64_t> addresses,
                     const DeviceStream& target, const TransferOptions& options) {
  if (addresses.size() != checkpoint.tensors.size()) {
    fail(ErrorCode::invalid_argument, "there are {} tensors and {} addresses",
         checkpoint.tensors.size(), addresses.size());
  }
  DeviceSink sink(addresses, target);
  return transfer(checkpoint, sink, options);
}

}  // namespace tensorkeep
