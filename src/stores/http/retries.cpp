#include "stores/http/retries.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <random>
#include <thread>

#include "core/base/fail.hpp"
#include "core/base/interruption.hpp"
#include "core/platform/random.hpp"

namespace tensorkeep::remote {
namespace {

constexpr double first_wait_seconds = 0.2;
constexpr double max_wait_seconds = 20;

}  // namespace

void Retries::wait_after(const Transient& fault) {
  const double allowed = setting("TENSORKEEP_RETRIES", 7);
  if (++failures_ > (fault.may_last ? std::min(allowed, 3.0) : allowed)) {
    fail(ErrorCode::unavailable, "{}, in {} attempts. Check the URL and the network, or try later",
         fault.cause(), failures_);
  }
  if (fault.wait_seconds > max_retry_after_seconds) {
    fail(ErrorCode::unavailable, "{}, and asks for a wait of {} s. Try again then", fault.cause(),
         fault.wait_seconds);
  }
  // Uneven, so that many readers do not all come back at once.
  std::mt19937_64 random(platform::random_bits());
  const double pause =
      std::min(std::ldexp(first_wait_seconds, static_cast<int>(failures_) - 1), max_wait_seconds) *
      std::uniform_real_distribution(0.5, 1.0)(random);
  const auto end = std::chrono::steady_clock::now() +
                   std::chrono::duration<double>(std::max(pause, fault.wait_seconds));
  while (std::chrono::steady_clock::now() < end) {
    std::this_thread::sleep_for(std::chrono::milliseconds(interruption_milliseconds));
    InterruptionScope::poll();
  }
}

std::unique_lock<std::mutex> lock_interruptibly(std::mutex& mutex) {
  std::unique_lock lock(mutex, std::defer_lock);
  for (int waited = 1; !lock.try_lock(); ++waited) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    if (waited % interruption_milliseconds == 0) InterruptionScope::poll();
  }
  return lock;
}

}  // namespace tensorkeep::remote
