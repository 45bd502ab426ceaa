#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "core/platform/process.hpp"

namespace tensorkeep {

/// A value that is made at first use, and made again in a forked child. The parent's is never
/// touched there, as one of its threads may have held a lock in it.
template <class T>
class PerProcess {
 public:
  template <class... Arguments>
  T& get(const Arguments&... arguments) {
    const std::int64_t process = platform::process_id();
    Held* seen = held_.load();
    while (seen == nullptr || seen->process != process) {
      auto made = std::make_unique<Held>(process, arguments...);
      if (held_.compare_exchange_strong(seen, made.get())) return made.release()->value;
    }
    return seen->value;
  }

  /// Null if this process has not made it.
  T* find() const {
    Held* seen = held_.load();
    return seen != nullptr && seen->process == platform::process_id() ? &seen->value : nullptr;
  }

  /// Nothing else destroys the value, so that threads can use a static one while the process ends.
  void destroy() {
    if (find() != nullptr) delete held_.exchange(nullptr);
  }

 private:
  struct Held {
    template <class... Arguments>
    explicit Held(std::int64_t owner, const Arguments&... arguments)
        : process(owner), value(arguments...) {}

    std::int64_t process;
    T value;
  };

  std::atomic<Held*> held_{nullptr};
};

}  // namespace tensorkeep
