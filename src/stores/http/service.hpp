#pragma once

#include <string>

#include "stores/http/exchange.hpp"
#include "stores/http/retries.hpp"

namespace tensorkeep::remote {

/// The address that `Service::locate` found has been refused, as happens when it expires.
struct AddressRefused : Transient {
  explicit AddressRefused(std::string cause) : Transient(std::move(cause), 0, true) {}
};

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

  /// Whether `locate` must come before any request for a range of the target.
  bool must_locate(const std::string& target) const { return is_resolver(url_of(target)); }
  /// As `send_once`, but a redirect that leads past the resolvers is not followed: it is the reply.
  Reply locate(const std::string& target, const Request& request, std::string& found_at) const;

  /// Whether a target always has the same bytes.
  virtual bool is_immutable() const { return false; }

 protected:
  virtual std::string url_of(const std::string& target) const { return target; }
  /// They go to no other origin than that of `url_of`.
  virtual Credentials credentials() const { return {}; }
  /// Whether this URL hands out signed addresses, which may be good only for the range that it was
  /// asked for.
  virtual bool is_resolver(const std::string& /*url*/) const { return false; }
  /// One request to the origin of `url_of`.
  virtual Reply ask(const std::string& url, const Request& request, const Credentials& sent) const {
    return exchange(url, request, sent);
  }
  /// Learns from a refusal. True if the request should now be sent again.
  virtual bool adapt_to(const Reply& /*reply*/, const Credentials& /*sent*/) const { return false; }
  /// The status of a failure, and what the server says about it, fit for a message.
  virtual std::string describe(const Reply& reply, const Credentials& sent) const;
  /// Throws what a reply of failure means, and what to do about it.
  [[noreturn]] virtual void fail_with(const Reply& reply, const Credentials& sent) const;

 private:
  Reply follow(const std::string& target, const Request& request, std::string* found_at,
               bool is_locating) const;
};

/// How long a reply's `RateLimit` header says that no more requests are allowed; 0 if some are.
double seconds_until_allowed(const Reply& reply);

/// A server's words, made printable and short, without the secrets that it may have repeated.
std::string quoted_words(std::string_view words, const Credentials& sent);

}  // namespace tensorkeep::remote
