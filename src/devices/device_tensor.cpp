#include <utility>
#include <vector>

#include "core/platform/threads.hpp"
#include "devices/ring.hpp"

namespace tensorkeep {
namespace {

/// The tensors that one thread makes for one stream share a ring, which ends with the last of them.
std::shared_ptr<Ring> ring_for(const DeviceStream& stream) {
  auto& rings = platform::of_this_thread<std::vector<std::weak_ptr<Ring>>>();
  std::erase_if(rings, [](const auto& each) { return each.expired(); });
  for (const auto& each : rings) {
    if (auto ring = each.lock(); ring && ring->target() == stream) return ring;
  }
  auto ring = std::make_shared<Ring>(stream);
  rings.push_back(ring);
  return ring;
}

class DeviceSource final : public Source {
 public:
  DeviceSource(std::shared_ptr<Ring> ring, Range memory)
      : ring_(std::move(ring)), memory_(memory) {}

  std::string name() const override { return {}; }
  std::uint64_t size() const override { return memory_.size; }
  ReadHints hints() const override {
    return {.request_bytes = tile_bytes, .merge_gap = tile_bytes / 16};
  }
  unsigned depth(Range /*range*/) const override { return 4; }

  void read(std::span<const ReadRequest> requests) const override {
    for (const ReadRequest& request : requests) {
      check_range({request.offset, request.out.size()});
      ring_->download(memory_.offset + request.offset, request.out);
    }
  }

 private:
  std::shared_ptr<Ring> ring_;
  Range memory_;
};

}  // namespace

Tensor device_tensor(TensorType type, std::uint64_t address, const DeviceStream& source) {
  auto memory = std::make_shared<DeviceSource>(ring_for(source), Range{address, type.bytes()});
  return stored_tensor(std::move(type), std::move(memory), 0);
}

}  // namespace tensorkeep
