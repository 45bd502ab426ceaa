#include "stores/aws/roles.hpp"

#include <ctime>

#include "core/base/fail.hpp"
#include "core/base/url.hpp"
#include "core/platform/paths.hpp"
#include "stores/aws/key_cache.hpp"
#include "stores/aws/xml.hpp"
#include "stores/http/service.hpp"
#include "stores/http/user_files.hpp"

namespace tensorkeep::remote {
namespace {

std::string form_field(const char* name, const std::string& value) {
  return value.empty() ? "" : fmt::format("&{}={}", name, percent_encoded(value));
}

std::string name_of(const Role& role) { return "the role " + quote(role.arn); }

std::string identity_of(const Endpoint& sts, const Role& role, const std::string& caller) {
  return fmt::format("{}\n{}\n{}\n{}\n{}\n{}", sts.url_in(sts.region), role.arn, role.session_name,
                     role.external_id, role.duration_seconds, caller);
}

class TokenService final : public Service {
 public:
  /// One of `caller` and `web_token` is empty.
  TokenService(const Endpoint& endpoint, const Role& role, const AwsKeys& caller,
               std::string web_token)
      : endpoint_(endpoint),
        role_(role),
        credentials_(caller.as_credentials()),
        web_token_(std::move(web_token)) {
    credentials_.region = endpoint.region;
    credentials_.service = "sts";
    credentials_.authorities = endpoint.authorities;
  }

  AwsKeys assume() const {
    const std::string session = !role_.session_name.empty()
                                    ? role_.session_name
                                    : fmt::format("tensorkeep-{}", std::time(nullptr));
    const std::string form = fmt::format("Action=AssumeRole{}&Version=2011-06-15",
                                         web_token_.empty() ? "" : "WithWebIdentity") +
                             form_field("RoleArn", role_.arn) +
                             form_field("RoleSessionName", session) +
                             form_field("ExternalId", role_.external_id) +
                             form_field("DurationSeconds", role_.duration_seconds) +
                             form_field("WebIdentityToken", web_token_);
    const Xml reply(send_form(form).body);
    return checked_keys(
        {reply.text("AccessKeyId"), reply.text("SecretAccessKey"), reply.text("SessionToken"),
         parse_expiry(reply.text("Expiration"), name_of(role_))},
        name_of(role_));
  }

 private:
  Reply send_form(const std::string& form) const {
    try {
      return send("/", {.method = "POST",
                        .headers = {"Content-Type: application/x-www-form-urlencoded"},
                        .body = std::as_bytes(std::span(form))});
    } catch (const Error& error) {
      if (error.code() == ErrorCode::cancelled) throw;
      fail(error.code(), "STS at {} gives no keys for {}: {}",
           printable(without_secrets(url_of(""))), name_of(role_), error.cause());
    }
  }

  std::string url_of(const std::string& target) const override {
    return endpoint_.url_in(endpoint_.region) + target;
  }
  Credentials credentials() const override { return credentials_; }

  std::string describe(const Reply& reply, const Credentials& sent) const override {
    Credentials secrets = sent;
    secrets.headers.push_back(web_token_);
    return describe_xml_error(reply, secrets);
  }

  void fail_with(const Reply& reply, const Credentials& sent) const override {
    const std::string code = Xml(reply.body).text("Code");
    const std::string answer = "it answered " + describe(reply, sent);
    // When all of a job's pods start at once.
    if (code == "Throttling" || code == "IDPCommunicationError") throw Transient(answer);
    fail(ErrorCode::io, "{}. Check the role's trust policy, and {}", answer,
         web_token_.empty() ? "the keys that assume it" : "the token's file");
  }

  const Endpoint& endpoint_;
  const Role& role_;
  Credentials credentials_;
  std::string web_token_;
};

}  // namespace

KeySource assumed_role(const Endpoint& sts, const Role& role, const KeySource& caller) {
  return {
      name_of(role), identity_of(sts, role, caller.identity), [=] {
        AwsKeys keys = current_keys(caller);
        if (keys.id.empty()) {
          fail(ErrorCode::io,
               "{} is to be assumed with {}, which gives no keys. Check the profile's "
               "credential_source",
               name_of(role), caller.name);
        }
        try {
          return TokenService(sts, role, keys, "").assume();
        } catch (const Error& error) {
          // The caller's keys may have been rotated, with no expiry to say so.
          if (error.code() != ErrorCode::io || !replace_refused_keys(caller, keys.as_credentials()))
            throw;
          return TokenService(sts, role, current_keys(caller), "").assume();
        }
      }};
}

KeySource web_identity_role(const Endpoint& sts, const Role& role, const std::string& token_file) {
  return {name_of(role), identity_of(sts, role, token_file), [=] {
            std::string token = text_if_there(platform::path_of(token_file));
            if (token.empty()) {
              fail(ErrorCode::io,
                   "the web identity's token, {}, is missing or empty. Check "
                   "AWS_WEB_IDENTITY_TOKEN_FILE",
                   quote(token_file));
            }
            return TokenService(sts, role, {}, std::move(token)).assume();
          }};
}

}  // namespace tensorkeep::remote
