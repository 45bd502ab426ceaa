#include "core/base/background.hpp"

#include <chrono>
#include <exception>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/interruption.hpp"
#include "core/base/per_process.hpp"
#include "core/platform/pages.hpp"
#include "core/platform/threads.hpp"

namespace tensorkeep {
namespace {

// Long enough to last from one tensor to the next.
constexpr std::chrono::milliseconds idle_thread_lifetime{20};
constexpr std::size_t most_background_threads = 96;
// A thread takes a stack and an arena of the allocator, and what it reads ahead takes more.
constexpr std::uint64_t least_address_space = 2048 * mib;

thread_local unsigned tasks_on_this_thread = 0;

}  // namespace

Background& Background::get() {
  static constinit PerProcess<Background> instance;
  return instance.get();
}

bool Background::is_in_task() { return tasks_on_this_thread > 0; }

bool Background::has_room_for_threads() {
  return platform::address_space_left() >= least_address_space;
}

void Background::add(Errand& errand) {
  if (!errand.is_listed_) errands_.push_back(&errand);
  errand.is_listed_ = true;
}

void Background::remove(Errand& errand) {
  if (std::exchange(errand.is_listed_, false)) std::erase(errands_, &errand);
}

Background::Errand* Background::next_errand() {
  if (is_stopped_) return nullptr;
  std::erase_if(errands_, [](Errand* each) {
    each->is_listed_ = each->has_work_left();
    return !each->is_listed_;
  });
  for (std::size_t step = 0; step < errands_.size(); ++step) {
    const std::size_t index = (turn_ + step) % errands_.size();
    if (errands_[index]->has_task()) {
      turn_ = index;
      return errands_[index];
    }
  }
  return nullptr;
}

void Background::wake() {
  if (next_errand() == nullptr) return;
  // One is enough, as each thread that takes a task wakes the next.
  if (idle_ > 0) return has_work_.notify_one();
  if (threads_.size() >= most_background_threads || !has_room_for_threads()) return;
  try {
    Threads started(1);
    started.front() = platform::start_thread([this, self = started.begin()] { serve(self); });
    started.front().set_name("tensorkeep");
    threads_.splice(threads_.end(), started);
    ++idle_;
  } catch (const std::exception&) {
    return;  // callers read for themselves
  }
}

void Background::run(Lock& lock, Errand& errand, Task task) {
  ++errand.running;
  wake();
  lock.unlock();
  ++tasks_on_this_thread;
  task();
  task = nullptr;
  --tasks_on_this_thread;
  lock.lock();
  --errand.running;
  notify();
}

void Background::wait(Lock& lock) {
  progressed_.wait_for(lock, std::chrono::milliseconds(interruption_milliseconds));
}

Background::Errand* Background::await_task(Lock& lock) {
  ++idle_;
  has_work_.wait_for(lock, idle_thread_lifetime,
                     [&] { return dismissals_ > 0 || is_stopped_ || next_errand() != nullptr; });
  --idle_;
  return next_errand();
}

void Background::serve(Threads::iterator self) {
  const InterruptionScope interruption([this] {
    const Lock held = lock();
    if (is_stopped_) fail(ErrorCode::cancelled, "the process is ending");
  });
  platform::Thread ended_before;
  Lock held = lock();
  --idle_;
  while (Errand* errand = await_task(held)) {
    ++turn_;
    try {
      run(held, *errand, errand->take_task());
    } catch (const std::bad_alloc&) {
      break;
    }
  }
  ended_before = std::exchange(last_ended_, std::move(*self));
  threads_.erase(self);
  notify();
}

void Background::dismiss_idle() {
  platform::Thread ended;
  Lock held = lock();
  ++dismissals_;
  has_work_.notify_all();
  while (is_stopped_ ? !threads_.empty() : idle_ > 0) wait(held);
  --dismissals_;
  ended = std::move(last_ended_);
}

void Background::stop() {
  {
    const Lock held = lock();
    is_stopped_ = true;
  }
  dismiss_idle();
}

}  // namespace tensorkeep
