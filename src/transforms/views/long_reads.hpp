#pragma once

#include <chrono>

#include "core/base/interruption.hpp"

namespace tensorkeep {

/// For views whose one read can be many reads of other views, so that Ctrl-C ends it. Polling may
/// take the GIL, so most calls only look at the clock.
inline void poll_in_long_read() {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::milliseconds period(interruption_milliseconds);
  thread_local Clock::time_point due = Clock::now() + period;
  if (Clock::now() < due) return;
  InterruptionScope::poll();
  due = Clock::now() + period;
}

}  // namespace tensorkeep
