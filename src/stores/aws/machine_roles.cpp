#include "stores/aws/machine_roles.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdlib>

#include "core/base/fail.hpp"
#include "core/base/url.hpp"
#include "core/platform/paths.hpp"
#include "stores/http/retries.hpp"
#include "stores/http/user_files.hpp"

namespace tensorkeep::remote {
namespace {

constexpr const char* container_name = "the container's role";
constexpr const char* instance_name = "the EC2 instance's role";
constexpr double known_service_timeout_seconds = 5;
// Of the time that a look-up may take. The rest is for a request without a token, and for slack.
constexpr double share_for_token = 0.7;
constexpr double share_without_token = 0.2;

bool is_loopback_address(std::string_view host) {
  return host == "localhost" || host == "[::1]" ||
         (host.starts_with("127.") && host.find_first_not_of("0123456789.") == std::string::npos);
}

/// Over plain HTTP, the token may only go to this machine and to AWS's agents on its link.
bool is_container_agent(const Url& url) {
  std::string_view host = url.authority;
  if (host.find_first_of("@\\") != std::string_view::npos) return false;
  if (!host.ends_with(']')) host = host.substr(0, host.rfind(':'));
  constexpr auto agents =
      std::to_array<std::string_view>({"169.254.170.2", "169.254.170.23", "[fd00:ec2::23]"});
  return is_loopback_address(host) || std::ranges::count(agents, host) > 0;
}

/// Throws `Transient` if the service is too busy, as when all of a node's ranks ask at once.
Reply ask_nearby(const std::string& url, Request request) {
  request.skips_proxies = Url(url).scheme == "http";
  Reply reply = exchange(url, request, {});
  if (reply.status == 429) throw Transient("it answered 429", reply.retry_after_seconds);
  return reply;
}

/// The keys at a URL that is known to have some.
AwsKeys keys_at(const std::string& url, const std::vector<std::string>& headers, const char* name) {
  std::string json;
  try {
    json = with_retries([&] {
      Reply reply =
          ask_nearby(url, {.headers = headers, .timeout_seconds = known_service_timeout_seconds});
      if (reply.status / 100 == 5) throw Transient(fmt::format("it answered {}", reply.status));
      if (!reply.is_success())
        fail(ErrorCode::io, "it answered {}. Check that the role is attached", reply.status);
      return std::move(reply.body);
    });
  } catch (const Error& error) {
    if (error.code() == ErrorCode::cancelled) throw;
    // A container's path is a secret.
    fail(error.code(), "the service at {} gives no keys for {}: {}",
         printable(without_secrets(Url(url).origin())), name, error.cause());
  }
  return keys_from_json(json, name);
}

class InstanceMetadata {
 public:
  explicit InstanceMetadata(const Profile& profile)
      : url_(instance_metadata_url(profile)),
        timeout_seconds_(
            number(profile, "AWS_METADATA_SERVICE_TIMEOUT", "metadata_service_timeout")),
        attempts_(
            number(profile, "AWS_METADATA_SERVICE_NUM_ATTEMPTS", "metadata_service_num_attempts")),
        allows_no_token_(
            !profile.is_true("AWS_EC2_METADATA_V1_DISABLED", "ec2_metadata_v1_disabled")) {}

  const std::string& url() const { return url_; }

  /// Most machines have no such service, so this gives up soon.
  AwsKeys look_up() const {
    for (unsigned attempt = 0; attempt < attempts_; ++attempt) {
      std::vector<std::string> headers;
      const std::string role = with_retries([&] { return find_role(headers, false); });
      if (!role.empty()) return keys_of(role, headers);
    }
    return {};
  }

  /// The service is known to be there, so it is waited for, and its silence is a failure.
  AwsKeys renew() const {
    std::vector<std::string> headers;
    const std::string role = with_retries([&] {
      std::string found = find_role(headers, true);
      if (found.empty()) throw Transient("EC2's metadata service names no role", 0, true);
      return found;
    });
    return keys_of(role, headers);
  }

 private:
  static constexpr const char* roles_path = "/latest/meta-data/iam/security-credentials/";

  AwsKeys keys_of(const std::string& role, const std::vector<std::string>& headers) const {
    return keys_at(url_ + roles_path + percent_encoded(role, "+=,@"), headers, instance_name);
  }

  static double number(const Profile& profile, const char* variable, const char* key) {
    const std::string text = profile.setting(variable, key);
    const double value = text.empty() ? 1 : std::strtod(text.c_str(), nullptr);
    if (value > 0 && value <= 3600) return value;
    fail(ErrorCode::invalid_argument, "{} must be a number from 1 to 3600, not {}", variable,
         quote(text));
  }

  /// A reply of status 0 if none comes in time. Throws if the service is there, but too busy.
  Reply probe(const char* path, Request request) const {
    request.skips_proxies = true;
    Reply reply;
    try {
      reply = exchange(url_ + path, request, {});
      // At once, since anything may answer so, and the look-up must stay short.
      if (reply.status / 100 == 5) reply = exchange(url_ + path, request, {});
    } catch (const Transient&) {
      return {};
    }
    if (reply.status == 429) throw Transient("EC2's metadata service answered 429");
    return reply;
  }

  /// Empty if there is no role. `headers` gets the session's token.
  std::string find_role(std::vector<std::string>& headers, bool is_known) const {
    const double patient = std::max(timeout_seconds_, known_service_timeout_seconds);
    const Reply token =
        probe("/latest/api/token",
              {.method = "PUT",
               .headers = {"x-aws-ec2-metadata-token-ttl-seconds: 21600"},
               .timeout_seconds = is_known ? patient : share_for_token * timeout_seconds_});
    headers.clear();
    double timeout = patient;
    const std::string_view text = trimmed(token.body);
    if (token.status == 200 && text.find_first_of(" \r\n") == std::string_view::npos) {
      headers.push_back(fmt::format("x-aws-ec2-metadata-token: {}", text));
    } else if (allows_no_token_ && token.status != 400) {
      // The token does not reach a container while the instance's hop limit is 1.
      if (!is_known) timeout = share_without_token * timeout_seconds_;
    } else {
      return {};
    }
    const Reply roles = probe(roles_path, {.headers = headers, .timeout_seconds = timeout});
    const std::string role(trimmed(roles.body));
    // Something else may answer at that address, such as a network's login page.
    return roles.status == 200 && percent_encoded(role, "+=,@") == role ? role : "";
  }

  std::string url_;
  double timeout_seconds_;
  double attempts_;
  bool allows_no_token_;
};

}  // namespace

std::string container_role_url() {
  const std::string path = first_variable({"AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"});
  if (!path.empty()) return "http://169.254.170.2" + (path.starts_with('/') ? path : "/" + path);
  std::string full = first_variable({"AWS_CONTAINER_CREDENTIALS_FULL_URI"});
  const Url url(full);
  if (full.empty() || url.scheme == "https" || (url.scheme == "http" && is_container_agent(url)))
    return full;
  fail(ErrorCode::invalid_argument,
       "AWS_CONTAINER_CREDENTIALS_FULL_URI must start with https://, or name a loopback address or "
       "the agent of ECS or EKS");
}

std::optional<KeySource> container_role() {
  const std::string url = container_role_url();
  if (url.empty()) return std::nullopt;
  const std::string file = first_variable({"AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"});
  const std::string given = first_variable({"AWS_CONTAINER_AUTHORIZATION_TOKEN"});
  const auto fetch = [=] {
    const std::string token = file.empty() ? given : text_if_there(platform::path_of(file));
    if (token.empty() && !file.empty()) {
      fail(ErrorCode::io,
           "the container's token, {}, is missing or empty. Check "
           "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
           quote(file));
    }
    std::vector<std::string> headers;
    if (!token.empty()) headers.push_back("Authorization: " + token);
    return keys_at(url, headers, container_name);
  };
  return KeySource{container_name, fmt::format("container\n{}\n{}\n{}", url, file, given), fetch};
}

std::string instance_metadata_url(const Profile& profile) {
  std::string custom = checked_endpoint(
      profile.setting("AWS_EC2_METADATA_SERVICE_ENDPOINT", "ec2_metadata_service_endpoint"),
      "AWS_EC2_METADATA_SERVICE_ENDPOINT");
  if (!custom.empty()) return custom;
  const std::string mode = profile.setting("AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE",
                                           "ec2_metadata_service_endpoint_mode");
  return lower_case(mode) == "ipv6" ? "http://[fd00:ec2::254]" : "http://169.254.169.254";
}

KeySource instance_role(const Profile& profile) {
  if (is_switched_on({"AWS_EC2_METADATA_DISABLED"})) {
    return {fmt::format("{} (turned off by AWS_EC2_METADATA_DISABLED)", instance_name), "none",
            [] { return AwsKeys(); }};
  }
  const InstanceMetadata service(profile);
  return {instance_name, "instance\n" + service.url(), [service] { return service.look_up(); },
          [service] { return service.renew(); }};
}

}  // namespace tensorkeep::remote
