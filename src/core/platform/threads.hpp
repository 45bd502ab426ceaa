#pragma once

#include <cxxabi.h>

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>

namespace tensorkeep::platform {

/// What unwinds the stack of a thread that the system is ending. It must not be swallowed.
#ifdef __GLIBCXX__
using ThreadExit = abi::__forced_unwind;
#else
struct ThreadExit {};
#endif

/// How many CPUs the process may run on.
unsigned allowed_cpus();
/// The CPUs' worth of time that the process may use, rounded up. `root` is "/" outside tests.
std::optional<unsigned> cpu_quota(const std::filesystem::path& root);

/// Joined when it is destroyed or replaced. Unlike the standard's, it has a stack of a known size.
class Thread {
 public:
  Thread();
  explicit Thread(std::function<void()> work);
  Thread(Thread&& other) noexcept;
  Thread& operator=(Thread&& other) noexcept;
  ~Thread();

  /// What debuggers and `top` call it, on Linux. At most 15 bytes.
  void set_name(const char* name);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Throws `std::system_error` if the system refuses.
Thread start_thread(const std::function<void()>& work);

#ifdef _WIN32
void at_thread_exit(void (*release)(void*), void* object);
#endif

/// The calling thread's one `Value`. Use it for every `thread_local` that has a destructor, which
/// MinGW-w64 runs after it has freed the storage.
template <class Value>
Value& of_this_thread() {
#ifdef _WIN32
  thread_local Value* value = nullptr;
  if (value == nullptr) {
    value = new Value();
    at_thread_exit([](void* object) { delete static_cast<Value*>(object); }, value);
  }
  return *value;
#else
  thread_local Value value;
  return value;
#endif
}

}  // namespace tensorkeep::platform
