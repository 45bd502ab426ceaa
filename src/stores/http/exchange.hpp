#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "tensorkeep/error.hpp"

// One HTTP request and its reply.
namespace tensorkeep::remote {

struct Credentials {
  std::vector<std::string> headers;
  /// With these, the request is signed as AWS wants.
  std::string region;
  std::string key_id;
  std::string secret_key;
  std::string service = "s3";
  /// A file of the certificates to trust, in the place of the usual ones.
  std::string authorities;
};

struct Reply {
  long status = 0;
  /// By their names in lower case.
  std::map<std::string, std::string> headers;
  /// Unless a receiver took it.
  std::string body;
  /// Where a redirect leads.
  std::string location;
  double retry_after_seconds = 0;

  /// Empty if there is none.
  std::string header(const std::string& name) const;
  bool is_success() const { return status / 100 == 2; }
};

struct Request {
  std::string method = "GET";
  std::vector<std::string> headers;
  std::span<const std::byte> body;
  /// For a successful reply: it is called once with no bytes, and then with each piece of the body.
  std::function<void(const Reply&, std::span<const std::byte>)> receive;
  /// For the whole exchange. With 0, only silence ends it.
  double timeout_seconds = 0;
  /// For a service on this machine or its link, which a proxy must not see.
  bool skips_proxies = false;
};

/// A fault that may pass if the request is sent again.
struct Transient : Error {
  explicit Transient(std::string cause, double seconds = 0, bool is_likely_to_last = false)
      : Error(ErrorCode::unavailable, std::move(cause)),
        wait_seconds(seconds),
        may_last(is_likely_to_last) {}

  double wait_seconds;
  /// Such as an unknown host, which is most often a mistake.
  bool may_last;
};

/// Follows no redirect, and gives a reply of any status. No error holds the URL.
Reply exchange(const std::string& url, const Request& request, const Credentials& credentials);

/// A number from the environment.
double setting(const char* variable, double absent);

}  // namespace tensorkeep::remote
