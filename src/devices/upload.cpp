#include "devices/upload.hpp"

#include <utility>

namespace tensorkeep {
namespace {

constexpr std::size_t most_uploads_in_flight = 8;

}  // namespace

Prefetcher::Lend pinned_staging(const DeviceStream& stream) {
  // The pool is looked up each time, so that an idle prefetcher does not keep it alive.
  return [stream] { return PinnedPool::of(stream)->lend_tile(); };
}

Upload::Upload(const DeviceStream& target)
    : stream_(target.stream), context_(target), pool_(PinnedPool::of(target)) {}

Upload::~Upload() {
  if (copies_.empty()) return;
  const auto current = context_.use();
  current.unchecked().wait_for_stream(stream_);
  for (const Copy& copy : copies_) {
    if (copy.event != nullptr) current.unchecked().destroy_event(copy.event);
  }
}

void Upload::start(Prefetcher& source, const Prefetcher::Entry& entry, std::uint64_t address) {
  source.take(
      entry, [&](std::uint64_t offset, Bytes staged) { add(address + offset, std::move(staged)); });
}

void Upload::add(std::uint64_t address, Bytes staged) {
  {
    const auto driver = context_.use();
    Copy& copy = copies_.emplace_back(std::move(staged));
    const std::span bytes = copy.staged.span;
    check_driver(driver->create_event(&copy.event, spinning_event_flags), "create an event");
    check_driver(driver->copy_to_device(address, bytes.data(), bytes.size(), stream_),
                 "copy to the device");
    check_driver(driver->record_event(copy.event, stream_), "record an event");
  }
  // Two keep the link busy.
  while (copies_.size() > (pool_->is_short() ? 2 : most_uploads_in_flight)) finish_oldest();
}

void Upload::finish_oldest() {
  const auto driver = context_.use();
  check_driver(driver->wait_for_event(copies_.front().event), "finish a copy");
  driver->destroy_event(copies_.front().event);
  copies_.pop_front();
}

void Upload::finish() {
  while (!copies_.empty()) finish_oldest();
}

}  // namespace tensorkeep
