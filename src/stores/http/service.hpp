#pragma once

#include <string>

#include "stores/http/exchange.hpp"

namespace tensorkeep::remote {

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

/// A server, and how to speak to it. This one is any web server. Safe to share among threads.
class Service {
 public:
  Service() = default;
  Service(const Service&) = delete;
  Service& operator=(const Service&) = delete;
  virtual ~Service() = default;

  /// Follows redirects, and gives a reply of success or of 416. `found_at` keeps where they led, to
  /// be asked first the next time.
  Reply send_once(const std::string& target, const Request& request,
                  std::string* found_at = nullptr) const;
  Reply send(const std::string& target, const Request& request = {}) const;

  /// Whether a target always has the same bytes.
  virtual bool is_immutable() const { return false; }

 protected:
  virtual std::string url_of(const std::string& target) const { return target; }
  /// They go to no other origin than that of `url_of`.
  virtual Credentials credentials() const { return {}; }
  /// Learns from a refusal. True if the request should now be sent again.
  virtual bool adapt_to(const Reply& /*reply*/) const { return false; }
  /// Throws what a reply of failure means, and what to do about it.
  [[noreturn]] virtual void fail_with(const Reply& reply) const;
};

}  // namespace tensorkeep::remote
