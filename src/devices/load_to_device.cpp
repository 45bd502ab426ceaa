#include <algorithm>

#include "core/base/arithmetic.hpp"
#include "core/base/memory.hpp"
#include "devices/ring.hpp"

namespace tensorkeep {
namespace {

// A gap before a smaller tensor would cost more than the copy that it saves.
constexpr std::uint64_t placed_as_stored_from = 64 * kib;

/// Lays the tensors out in a row, so that small ones share a buffer of the ring. A large one lies
/// as far into a page as in its file, so that direct reads land in the ring.
class DeviceSink final : public Sink {
 public:
  DeviceSink(std::span<const std::uint64_t> addresses, const DeviceStream& target)
      : addresses_(addresses), ring_(target) {}

  SinkPlan begin(const Checkpoint& checkpoint) override {
    SinkPlan plan;
    std::uint64_t end = 0;
    for (const auto& [name, tensor] : checkpoint.tensors) {
      const auto extent = tensor.bytes() >= placed_as_stored_from ? tensor.extent() : std::nullopt;
      if (extent) end += (extent->range.offset - end) % page_size();
      plan.placements.push_back({tensor, name, end});
      places_.push_back({end, tensor.bytes()});
      end += tensor.bytes();
    }
    return plan;
  }

  Buffer staging() override { return ring_.lend(); }

  void write(std::uint64_t offset, std::span<const std::byte> bytes) override {
    const std::uint64_t end = offset + bytes.size();
    auto place = std::ranges::upper_bound(places_, offset, {}, &Range::exclusive_end);
    for (; place != places_.end() && place->offset < end; ++place) {
      const std::uint64_t start = std::max(offset, place->offset);
      const std::uint64_t count = std::min(end, place->exclusive_end()) - start;
      const std::uint64_t address = addresses_[static_cast<std::size_t>(place - places_.begin())];
      if (count > 0)
        ring_.start_upload(address + (start - place->offset), bytes.subspan(start - offset, count));
    }
  }

  void finish() override { ring_.wait_for_all(); }

 private:
  std::span<const std::uint64_t> addresses_;
  std::vector<Range> places_;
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
