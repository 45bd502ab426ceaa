#pragma once

#include <mutex>

#include "stores/http/exchange.hpp"

// Waits that Ctrl-C, or another thread's failure, can end.
namespace tensorkeep::remote {

inline constexpr double max_retry_after_seconds = 300;

/// Bounded waits between attempts.
class Retries {
 public:
  /// Sleeps, or throws if the attempts are used up.
  void wait_after(const Transient& fault);
  /// After progress.
  void reset() { failures_ = 0; }

 private:
  unsigned failures_ = 0;
};

template <class Attempt>
auto with_retries(const Attempt& attempt) {
  for (Retries retries;;) {
    try {
      return attempt();
    } catch (const Transient& fault) {
      retries.wait_after(fault);
    }
  }
}

/// For a mutex that is held during a request.
std::unique_lock<std::mutex> lock_interruptibly(std::mutex& mutex);

}  // namespace tensorkeep::remote
