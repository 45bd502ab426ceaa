// On every system, since MinGW-w64 has POSIX threads too.
#include "core/platform/threads.hpp"

#include <pthread.h>

#include <system_error>
#include <utility>

#include "core/platform/system_calls.hpp"

namespace tensorkeep::platform {
namespace {

// The limits on nesting assume this much. macOS gives a thread 512 KiB, and musl less.
constexpr std::size_t least_stack = std::size_t{2} << 20U;

}  // namespace

struct Thread::State {
  std::function<void()> work;
  pthread_t id{};
};

Thread::Thread() = default;

Thread::Thread(std::function<void()> work) {
  auto state = std::make_unique<State>(State{std::move(work)});
  const auto run = [](void* started) -> void* {
    static_cast<State*>(started)->work();
    return nullptr;
  };
  pthread_attr_t attributes;
  ::pthread_attr_init(&attributes);
  // Windows answers 0, and takes the size from the program.
  std::size_t stack = 0;
  ::pthread_attr_getstacksize(&attributes, &stack);
  if (stack > 0 && stack < least_stack) ::pthread_attr_setstacksize(&attributes, least_stack);
  const int error = ::pthread_create(&state->id, &attributes, run, state.get());
  ::pthread_attr_destroy(&attributes);
  if (error != 0) throw std::system_error(error, std::generic_category());
  state_ = std::move(state);
}

Thread::Thread(Thread&& other) noexcept = default;

Thread& Thread::operator=(Thread&& other) noexcept {
  Thread replaced(std::move(other));
  std::swap(state_, replaced.state_);
  return *this;
}

Thread::~Thread() {
  if (state_) ::pthread_join(state_->id, nullptr);
}

void Thread::set_name([[maybe_unused]] const char* name) {
#ifdef __linux__
  ::pthread_setname_np(state_->id, name);
#endif
}

Thread start_thread(const std::function<void()>& work) { return resources().start_thread(work); }

}  // namespace tensorkeep::platform
