#include "stores/http/service.hpp"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/base/url.hpp"

namespace tensorkeep::remote {
namespace {

constexpr unsigned max_redirects = 10;
// A region, new keys, and one more for what another thread changed meanwhile.
constexpr unsigned max_adaptations = 3;
constexpr std::size_t signature_digits = 64;

bool is_transient(long status) {
  return status == 408 || status == 429 || (status / 100 == 5 && status != 501 && status != 505);
}

void check_redirect(const std::string& from, const std::string& to) {
  const std::string scheme = Url(to).scheme;
  if (scheme == "https" || (scheme == "http" && Url(from).scheme == "http")) return;
  fail(ErrorCode::unsafe_content,
       "the server redirects to another protocol, which is not followed. Check the URL");
}

void hide(std::string& text, const std::string& secret) {
  if (secret.empty()) return;
  for (std::size_t at = 0; (at = text.find(secret, at)) != std::string::npos; at += 3)
    text.replace(at, secret.size(), "***");
}

void hide_signatures(std::string& text) {
  constexpr const char* digits = "0123456789abcdef";
  for (std::size_t at = 0; (at = text.find_first_of(digits, at)) != std::string::npos; ++at) {
    const std::size_t end = std::min(text.find_first_not_of(digits, at), text.size());
    if (end - at >= signature_digits) text.replace(at, end - at, "***");
  }
}

}  // namespace

// The Hub writes `RateLimit: "api";r=0;t=55`, with several limits separated by commas.
double seconds_until_allowed(const Reply& reply) {
  std::string limits = reply.header("ratelimit");
  std::erase(limits, ' ');
  std::ranges::replace(limits, ',', '\n');
  double seconds = 0;
  for (const std::string_view line : lines_of(limits)) {
    const std::string limit = std::string(line) + ";";
    const std::size_t reset = limit.find(";t=");
    if (reset == std::string::npos || limit.find(";r=0;") == std::string::npos) continue;
    // It is rounded to whole seconds.
    const double given = std::strtod(&limit[reset + 3], nullptr);
    seconds = std::max(seconds, given + 1 > max_retry_after_seconds ? given : given + 1);
  }
  return seconds;
}

std::string quoted_words(std::string_view words, const Credentials& sent) {
  std::string text(trimmed(words));
  std::vector<std::string> secrets{sent.secret_key, sent.key_id};
  for (const std::string& header : sent.headers)
    secrets.push_back(header.substr(header.rfind(' ') + 1));
  // The longest first, as one may be part of another.
  std::ranges::sort(secrets, std::greater(), &std::string::size);
  for (const std::string& secret : secrets) {
    hide(text, secret);
    hide(text, percent_encoded(secret));
  }
  constexpr std::size_t shown = 400;
  text.resize(std::min(text.size(), 2 * shown));
  hide_signatures(text);
  while (text.ends_with('.')) text.pop_back();
  return "\"" + abbreviate(text, shown) + "\"";
}

Reply Service::follow(const std::string& target, const Request& request, std::string* found_at,
                      bool is_locating) const {
  bool is_remembered = found_at != nullptr && !found_at->empty();
  std::string url = is_remembered ? *found_at : url_of(target);
  for (unsigned redirects = 0, adaptations = 0; redirects <= max_redirects;) {
    const std::string own = url_of(target);
    const bool is_own = Url(url).origin() == Url(own).origin();
    if (found_at != nullptr) *found_at = url == own ? "" : url;
    const Credentials sent = is_own ? credentials() : Credentials();
    Reply reply = is_own ? ask(url, request, sent) : exchange(url, request, sent);
    if (reply.is_success() || reply.status == 416) return reply;
    if (is_transient(reply.status)) {
      const double limited = reply.status == 429 ? seconds_until_allowed(reply) : 0;
      throw Transient(fmt::format("the server answered {}", describe(reply, sent)),
                      std::max(reply.retry_after_seconds, limited));
    }
    if (is_own && adaptations < max_adaptations && adapt_to(reply, sent)) {
      ++adaptations;
      url = url_of(target);
    } else if (!reply.location.empty() && (request.method == "GET" || request.method == "HEAD")) {
      check_redirect(url, reply.location);
      if (is_locating && !is_resolver(reply.location)) {
        *found_at = reply.location;
        return reply;
      }
      ++redirects;
      url = std::move(reply.location);
    } else if (!std::exchange(is_remembered, false)) {
      fail_with(reply, sent);
    } else if (is_resolver(own)) {
      throw AddressRefused(fmt::format(
          "the address that the server gave for the download answered {}", reply.status));
    } else {
      url = own;  // a signed address has expired
    }
  }
  fail(ErrorCode::unavailable, "the server redirects more than {} times. Check the URL",
       max_redirects);
}

Reply Service::send_once(const std::string& target, const Request& request,
                         std::string* found_at) const {
  return follow(target, request, found_at, false);
}

Reply Service::locate(const std::string& target, const Request& request,
                      std::string& found_at) const {
  found_at.clear();
  return follow(target, request, &found_at, true);
}

Reply Service::send(const std::string& target, const Request& request) const {
  return with_retries([&] {
    Reply reply = send_once(target, request);
    if (!reply.is_success()) fail_with(reply, credentials());
    return reply;
  });
}

std::string Service::describe(const Reply& reply, const Credentials& /*sent*/) const {
  // Azure's. A body is never shown, as it may repeat the URL's signature.
  const std::string code = reply.header("x-ms-error-code");
  return fmt::format("{}{}{}", reply.status, code.empty() ? "" : " ", abbreviate(code, 60));
}

void Service::fail_with(const Reply& reply, const Credentials& sent) const {
  const std::string answer = describe(reply, sent);
  if (reply.status == 404 || reply.status == 410)
    fail(ErrorCode::not_found, "the server has no such file ({}). Check the URL", answer);
  if (reply.status == 401 || reply.status == 403) {
    fail(ErrorCode::io,
         "the server denies access ({}). Check the URL's password or signature, which may have "
         "expired. For a token or keys, name it with hf://, s3:// or gs://",
         answer);
  }
  fail(ErrorCode::unavailable, "the server answered {}. Check the URL{}", answer,
       reply.status == 407 ? ", and the proxy's password" : "");
}

}  // namespace tensorkeep::remote
