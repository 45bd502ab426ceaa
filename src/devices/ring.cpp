#include "devices/ring.hpp"

#include <algorithm>

namespace tensorkeep {
namespace {

// A tile for each of 16 reads in flight, and some more whose copies overlap those reads.
constexpr std::size_t most_slots = 24;
// With fewer idle than this, the oldest is likely still being copied.
constexpr std::size_t copies_in_flight = 4;

}  // namespace

Ring::Ring(const DeviceStream& target)
    : target_(target), context_(target), pool_(PinnedPool::of(target)) {}

Ring::~Ring() {
  const auto current = context_.use();
  // After a failure too: neither these buffers nor the caller's memory may be freed under a copy.
  current.unchecked().wait_for_stream(target_.stream);
  for (const Slot& slot : slots_) {
    if (slot.event != nullptr) current.unchecked().destroy_event(slot.event);
  }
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
    const auto current = context_.use();
    slot.record_status = current.status() != 0
                             ? current.status()
                             : current.unchecked().record_event(slot.event, target_.stream);
  }
  const std::scoped_lock lock(mutex_);
  idle_.push_back(&slot);
  returned_.notify_one();
}

Buffer Ring::lend() {
  Slot& slot = take();
  std::shared_ptr<const void> loan(&slot, [this](Slot* lent) { give_back(*lent); });
  const auto driver = context_.use();
  if (!slot.memory.owner) slot.memory = pool_->lend_tile();
  if (slot.event == nullptr) {
    check_driver(driver->create_event(&slot.event, event_flags), "create an event");
  } else {
    check_driver(slot.record_status, "record an event");
    check_driver(driver->wait_for_event(slot.event), "finish a copy");
  }
  return {slot.memory.span, std::move(loan)};
}

void Ring::start_upload(std::uint64_t address, std::span<const std::byte> bytes) const {
  check_driver(context_.use()->copy_to_device(address, bytes.data(), bytes.size(), target_.stream),
               "copy to the device");
}

void Ring::download(std::uint64_t address, std::span<std::byte> out) {
  const Buffer buffer = lend();
  void* event = static_cast<const Slot*>(buffer.owner.get())->event;
  const auto driver = context_.use();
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
  check_driver(context_.use()->wait_for_stream(target_.stream), "finish the copies");
}

}  // namespace tensorkeep
