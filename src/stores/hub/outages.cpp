#include "stores/hub/outages.hpp"

#include <algorithm>
#include <chrono>
#include <map>
#include <mutex>

#include "core/base/per_process.hpp"

namespace tensorkeep::remote {
namespace {

/// How long the Hub is waited for when the cache could do, as in `huggingface_hub`. An outage is
/// believed for as long.
constexpr double optional_timeout_seconds = 10;
constexpr unsigned optional_attempts = 3;

struct Outages {
  using Clock = std::chrono::steady_clock;
  struct Outage {
    Clock::time_point end;
    std::string cause;
  };

  static Outages& of_process() {
    static PerProcess<Outages> all;
    return all.get();
  }

  std::mutex mutex;
  std::map<std::string, Outage> by_repository;
};

Reply send_within(std::chrono::duration<double> patience, const HubService& hub,
                  const std::string& target) {
  const auto end = Outages::Clock::now() + patience;
  const auto seconds_left = [&] { return (end - Outages::Clock::now()) / std::chrono::seconds(1); };
  Retries retries;
  for (unsigned attempt = 1;; ++attempt) {
    try {
      return hub.send_once(target, {.timeout_seconds = std::max(seconds_left(), 0.1)});
    } catch (const Transient& fault) {
      if (attempt == optional_attempts || fault.wait_seconds + 0.5 > seconds_left()) throw;
      retries.wait_after(fault);
    }
  }
}

}  // namespace

bool is_outage(const Error& error) {
  return error.code() == ErrorCode::unavailable || error.code() == ErrorCode::io;
}

std::string present_outage(const HubService& hub) {
  Outages& outages = Outages::of_process();
  const std::scoped_lock lock(outages.mutex);
  std::erase_if(outages.by_repository,
                [](const auto& entry) { return entry.second.end <= Outages::Clock::now(); });
  const auto found = outages.by_repository.find(hub.identity());
  return found != outages.by_repository.end() ? found->second.cause : "";
}

Reply send_optional(const HubService& hub, const std::string& target) {
  if (const std::string cause = present_outage(hub); !cause.empty())
    throw Error(ErrorCode::unavailable, cause);
  const std::chrono::duration<double> patience(
      std::min(optional_timeout_seconds, setting("TENSORKEEP_TIMEOUT", 30)));
  try {
    Reply reply = send_within(patience, hub, target);
    // Such as a network's login page.
    if (reply.body.find_first_of("[{") != reply.body.find_first_not_of(" \t\r\n") ||
        reply.body.empty())
      throw Error(ErrorCode::unavailable, "the Hub's reply is not JSON. Check the network");
    return reply;
  } catch (const Error& error) {
    if (!is_outage(error)) throw;
    Outages& outages = Outages::of_process();
    const std::scoped_lock lock(outages.mutex);
    outages.by_repository[hub.identity()] = {
        Outages::Clock::now() + std::chrono::ceil<std::chrono::milliseconds>(patience),
        error.cause()};
    throw;
  }
}

}  // namespace tensorkeep::remote
