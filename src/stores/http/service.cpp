#include "stores/http/service.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <random>
#include <thread>
#include <utility>

#include <cstdlib>
#include "core/base/fail.hpp"
#include "core/base/interruption.hpp"
#include "core/base/url.hpp"
#include "core/platform/random.hpp"

namespace tensorkeep::remote {
namespace {

constexpr unsigned max_redirects = 10;
constexpr double first_wait_seconds = 0.2;
constexpr double max_wait_seconds = 20;
constexpr double max_retry_after_seconds = 300;

bool is_transient(long status) {
  return status == 408 || status == 429 || (status / 100 == 5 && status != 501 && status != 505);
}

/// The Hub says it as `RateLimit: "api";r=0;t=55`.
double wait_asked_by(const Reply& reply) {
  const std::string limit = reply.status == 429 ? reply.header("ratelimit") : "";
  const std::size_t at = limit.find("t=");
  return std::max(reply.retry_after_seconds,
                  at == std::string::npos ? 0 : std::atof(&limit[at + 2]));
}

void check_redirect(const std::string& from, const std::string& to) {
  const std::string scheme = Url(to).scheme;
  if (scheme == "https" || (scheme == "http" && Url(from).scheme == "http")) return;
  fail(ErrorCode::unsafe_content,
       "the server redirects to another protocol, which is not followed. Check the URL");
}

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

Reply Service::send_once(const std::string& target, const Request& request,
                         std::string* found_at) const {
  bool is_remembered = found_at != nullptr && !found_at->empty();
  std::string url = is_remembered ? *found_at : url_of(target);
  for (unsigned hop = 0; hop <= max_redirects; ++hop) {
    const std::string own = url_of(target);
    const bool is_own = Url(url).origin() == Url(own).origin();
    if (found_at != nullptr) *found_at = url == own ? "" : url;
    Reply reply = exchange(url, request, is_own ? credentials() : Credentials());
    if (reply.is_success() || reply.status == 416) return reply;
    if (is_transient(reply.status)) {
      throw Transient(fmt::format("the server answered {}", reply.status), wait_asked_by(reply));
    }
    if (is_own && adapt_to(reply)) {
      url = url_of(target);
    } else if (!reply.location.empty() && (request.method == "GET" || request.method == "HEAD")) {
      check_redirect(url, reply.location);
      url = std::move(reply.location);
    } else if (std::exchange(is_remembered, false)) {
      url = own;  // a signed address has expired
    } else {
      fail_with(reply);
    }
  }
  fail(ErrorCode::unavailable, "the server redirects more than {} times. Check the URL",
       max_redirects);
}

Reply Service::send(const std::string& target, const Request& request) const {
  return with_retries([&] {
    Reply reply = send_once(target, request);
    if (!reply.is_success()) fail_with(reply);
    return reply;
  });
}

void Service::fail_with(const Reply& reply) const {
  if (reply.status == 404 || reply.status == 410)
    fail(ErrorCode::not_found, "the server has no such file ({}). Check the URL", reply.status);
  if (reply.status == 401 || reply.status == 403) {
    fail(ErrorCode::io,
         "the server denies access ({}). Check the URL's password or signature, which may have "
         "expired. For a token or keys, name it with hf:// or s3://",
         reply.status);
  }
  fail(ErrorCode::unavailable, "the server answered {}. Check the URL{}", reply.status,
       reply.status == 407 ? ", and the proxy's password" : "");
}

}  // namespace tensorkeep::remote
