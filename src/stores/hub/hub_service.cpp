#include "stores/hub/hub_service.hpp"

#include <chrono>
#include <cmath>
#include <map>
#include <mutex>

#include "core/base/fail.hpp"
#include "core/base/per_process.hpp"
#include "core/base/url.hpp"
#include "core/io/checked_calls.hpp"
#include "stores/http/user_files.hpp"
#include "stores/hub/cache.hpp"

namespace tensorkeep::remote {
namespace {

/// When each used-up limit of this process ends.
class RateLimits {
 public:
  static RateLimits& of_process() {
    static PerProcess<RateLimits> limits;
    return limits.get();
  }

  double seconds_left(const std::string& limit) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(ends_, [](const auto& entry) { return entry.second <= now(); });
    const auto found = ends_.find(limit);
    return found == ends_.end() ? 0 : found->second - now();
  }

  void use_up(const std::string& limit, double seconds) {
    const std::scoped_lock lock(mutex_);
    ends_[limit] = now() + seconds;
  }

 private:
  static double now() {
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch())
        .count();
  }

  std::mutex mutex_;
  std::map<std::string, double> ends_;
};

}  // namespace

bool HubWebService::is_resolver(const std::string& url) const {
  const std::string_view path = Url(url).path;
  return path.find("/resolve/") != std::string_view::npos ||
         path.find("/api/resolve-cache/") != std::string_view::npos;
}

Reply HubWebService::ask(const std::string& url, const Request& request,
                         const Credentials& sent) const {
  // The Hub counts downloads apart from the rest, and for each user.
  const std::string limit = fmt::format("{}\n{}\n{}", Url(url).origin(), is_resolver(url),
                                        sent.headers.empty() ? "" : sent.headers.front());
  RateLimits& limits = RateLimits::of_process();
  if (const double left = limits.seconds_left(limit); left > 0)
    throw Transient("the Hub's rate limit is used up", std::ceil(left * 10) / 10);
  Reply reply = exchange(url, request, sent);
  // A longer wait is an error, and the next call may ask for itself.
  if (const double wait = seconds_until_allowed(reply); wait > 0 && wait <= max_retry_after_seconds)
    limits.use_up(limit, wait);
  return reply;
}

HubService::HubService(const HubAddress& address)
    : repository_(address.repository()),
      is_bucket_(address.is_bucket()),
      endpoint_(hub_endpoint()) {
  if (is_switched_on({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) return;
  token_ = first_variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  if (token_.empty()) token_file_ = user_path({"HF_TOKEN_PATH"}, hub_home() / "token");
}

std::string HubService::identity() const {
  return fmt::format("{}\n{}\n{}\n{}", endpoint_, repository_, token_, name_of(token_file_));
}

Credentials HubService::credentials() const {
  const std::string token = token_file_.empty() ? token_ : text_if_there(token_file_);
  return token.empty() ? Credentials() : Credentials{{"Authorization: Bearer " + token}};
}

std::string HubService::describe(const Reply& reply, const Credentials& sent) const {
  std::string text = std::to_string(reply.status);
  if (const std::string words = reply.header("x-error-message"); !words.empty())
    text += ": " + quoted_words(words, sent);
  if (reply.status == 429 && sent.headers.empty()) text += " (with HF_TOKEN, the limit is higher)";
  return text;
}

void HubService::fail_with(const Reply& reply, const Credentials& sent) const {
  const std::string code = reply.header("x-error-code");
  const std::string words = lower_case(reply.header("x-error-message"));
  const bool has_token = !sent.headers.empty();
  const bool has_expired = words.find("expired") != std::string::npos ||
                           words.find("\"exp\" claim") != std::string::npos;
  const bool is_invalid = words.find("invalid credentials") != std::string::npos;
  if (has_token && (reply.status == 401 || reply.status == 403) && (has_expired || is_invalid)) {
    fail(ErrorCode::io, "the Hub token in {} {}. {}",
         token_file_.empty() ? "HF_TOKEN" : printable(name_of(token_file_)),
         has_expired ? "has expired" : "is invalid, or has expired",
         token_file_.empty() ? "Set a new one" : "Run `hf auth login` again");
  }
  const char* log_in = has_token ? "check that your token is valid, and may read it"
                                 : "set HF_TOKEN, or run `hf auth login`";
  if (code == "RevisionNotFound")
    fail(ErrorCode::not_found, "there is no such revision. Name a branch, a tag or a commit");
  if (code == "GatedRepo") {
    fail(ErrorCode::io, "the model is gated. Ask for access at {}, and {}",
         printable(without_secrets(url_of("/" + repository_))), log_in);
  }
  if (code == "RepoNotFound" || reply.status == 401) {
    fail(ErrorCode::io, "there is no such repository, or it is private. Check its name, and {}",
         log_in);
  }
  if (reply.status == 403) {
    fail(ErrorCode::io, "the Hub denies access ({}). Check the name, and {}", describe(reply, sent),
         log_in);
  }
  Service::fail_with(reply, sent);
}

}  // namespace tensorkeep::remote
