#pragma once

#include <functional>

namespace tensorkeep {

/// While it lives, long waits on this thread call `check`, which cancels them by throwing. Those of
/// the scopes around it are called too, unless `check` is empty.
class InterruptionScope {
 public:
  explicit InterruptionScope(std::function<void()> check);
  InterruptionScope(const InterruptionScope&) = delete;
  InterruptionScope& operator=(const InterruptionScope&) = delete;
  ~InterruptionScope();

  /// For a wait to call every `interruption_milliseconds`.
  static void poll();

 private:
  std::function<void()> check_;
  const InterruptionScope* outer_;
};

inline constexpr int interruption_milliseconds = 50;

}  // namespace tensorkeep
