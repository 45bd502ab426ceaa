#include "devices/ring.hpp"

#include <algorithm>

namespace tensorkeep {
namespace {

// A tile for each of 16 reads in flight, and some more whose copies overlap those reads.
constexpr std::size_t most_slots = 24;
// With fewer idle than this, the oldest is likely still being copied.
constexpr std::size_t copies_in_flight = 4;

}  // namespace

/// Makes the device's context current on this thread for a while.
class Ring::Current {
 public:
  explicit Current(const Ring& ring)
      : driver_(ring.driver_), status_(driver_.push_context(ring.context_)) {}
  Current(const Current&) = delete;
  Current& operator=(const Current&) = delete;
  ~Current() {
    void* ours = nullptr;
    if (status_ == 0) driver_.pop_context(&ours);
  }

  int status() const { return status_; }
  const Driver* operator->() const {
    check_driver(status_, "use the device");
    return &driver_;
  }

 private:
  const Driver& driver_;
  int status_;
};

Ring::Ring(const DeviceStream& target) : target_(target), driver_(load_driver(target.kind)) {
  check_driver(driver_.init(0), "start the driver");
  check_driver(driver_.get_device(&device_, target.device), "find the device");
  check_driver(driver_.retain_context(&context_, device_), "use the device");
}

Ring::~Ring() {
  {
    const Current current(*this);
    // After a failure too: neither these buffers nor the caller's memory may be freed under a copy.
    driver_.wait_for_stream(target_.stream);
    for (const Slot& slot : slots_) {
      if (slot.event != nullptr) driver_.destroy_event(slot.event);
      if (slot.memory != nullptr) driver_.free_pinned(slot.memory);
    }
  }
  driver_.release_context(device_);
}

Ring::Slot& Ring::take() {
  std::unique_lock lock(mutex_);
  if (idle_.size() < copies_in_flight && slots_.size() < most_slots) return slots_.emplace_back();
  returned_.wait(lock, [&] { return !idle_.empty(); });
  Slot& slot = *idle_.front();
  idle_.pop_front();
  return slot;
}

void Ring::give_back(Slot& slot) noexcept {
  if (slot.event != nullptr && slot.record_status == 0) {
    const Current current(*this);
    slot.record_status =
        current.status() != 0 ? current.status() : driver_.record_event(slot.event, target_.stream);
  }
  const std::scoped_lock lock(mutex_);
  idle_.push_back(&slot);
  returned_.notify_one();
}

Buffer Ring::lend() {
  Slot& slot = take();
  std::shared_ptr<const void> loan(&slot, [this](Slot* lent) { give_back(*lent); });
  const Current driver(*this);
  if (slot.memory == nullptr)
    check_driver(driver->allocate_pinned(&slot.memory, tile_bytes, 0), "allocate pinned memory");
  if (slot.event == nullptr) {
    check_driver(driver->create_event(&slot.event, event_flags), "create an event");
  } else {
    check_driver(slot.record_status, "record an event");
    check_driver(driver->wait_for_event(slot.event), "finish a copy");
  }
  return {{static_cast<std::byte*>(slot.memory), tile_bytes}, std::move(loan)};
}

void Ring::start_upload(std::uint64_t address, std::span<const std::byte> bytes) const {
  check_driver(Current(*this)->copy_to_device(address, bytes.data(), bytes.size(), target_.stream),
               "copy to the device");
}

void Ring::download(std::uint64_t address, std::span<std::byte> out) {
  const Buffer buffer = lend();
  void* event = static_cast<const Slot*>(buffer.owner.get())->event;
  const Current driver(*this);
  for (std::uint64_t done = 0; done < out.size(); done += tile_bytes) {
    const auto part = buffer.span.first(std::min(tile_bytes, out.size() - done));
    check_driver(driver->copy_to_host(part.data(), address + done, part.size(), target_.stream),
                 "copy from the device");
    check_driver(driver->record_event(event, target_.stream), "record an event");
    check_driver(driver->wait_for_event(event), "finish a copy");
    std::ranges::copy(part, &out[done]);
  }
}

void Ring::wait_for_all() const {
  check_driver(Current(*this)->wait_for_stream(target_.stream), "finish the copies");
}

}  // namespace tensorkeep
