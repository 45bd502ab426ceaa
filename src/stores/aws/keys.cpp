#include "stores/aws/keys.hpp"

#include <algorithm>
#include <array>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/json/document.hpp"

namespace tensorkeep::remote {
namespace {

/// How far ahead of UTC a zone such as "Z" or "+05:30" is.
std::optional<std::chrono::minutes> parse_zone(std::string zone) {
  if (zone.empty() || zone == "Z" || zone == "UTC") return std::chrono::minutes(0);
  std::erase(zone, ':');
  if (zone.size() != 5 || (zone[0] != '+' && zone[0] != '-')) return std::nullopt;
  const auto digits = parse_count(zone.substr(1));
  if (!digits) return std::nullopt;
  const std::chrono::minutes offset(*digits / 100 * 60 + *digits % 100);
  return zone[0] == '+' ? offset : -offset;
}

std::optional<Moment> parse_moment(std::string_view text) {
  constexpr std::string_view pattern = "2000-01-31T23:59:59";
  if (text.size() < pattern.size()) return std::nullopt;
  std::array<unsigned, 6> fields{};
  for (std::size_t at = 0; at < fields.size(); ++at) {
    const auto field = parse_count(at == 0 ? text.substr(0, 4) : text.substr(2 + 3 * at, 2));
    if (!field) return std::nullopt;
    fields[at] = static_cast<unsigned>(*field);
  }
  text.remove_prefix(pattern.size());
  std::string fraction;
  if (text.starts_with('.')) {
    fraction = text.substr(1, text.find_first_not_of("0123456789", 1) - 1);
    text.remove_prefix(1 + fraction.size());
  }
  fraction.resize(3, '0');
  using namespace std::chrono;
  const year_month_day date{year(static_cast<int>(fields[0])), month(fields[1]), day(fields[2])};
  const auto zone = parse_zone(std::string(trimmed(text)));
  if (!date.ok() || !zone) return std::nullopt;
  return sys_days(date) + hours(fields[3]) + minutes(fields[4]) + seconds(fields[5]) +
         milliseconds(parse_count(fraction).value_or(0)) - *zone;
}

}  // namespace

Credentials AwsKeys::as_credentials() const {
  Credentials credentials{.key_id = id, .secret_key = secret};
  if (!token.empty()) credentials.headers.push_back("x-amz-security-token: " + token);
  return credentials;
}

std::optional<Moment> parse_expiry(std::string_view text, std::string_view origin) {
  if (text.empty()) return std::nullopt;
  if (const auto moment = parse_moment(text)) return moment;
  fail(ErrorCode::io, "the AWS keys from {} have an expiry that is not a time in ISO 8601. Fix it",
       origin);
}

AwsKeys checked_keys(AwsKeys keys, std::string_view origin) {
  if (keys.id.empty() || keys.secret.empty()) {
    fail(ErrorCode::io, "the AWS keys from {} lack the {}. Give both", origin,
         keys.id.empty() ? "access key ID" : "secret access key");
  }
  if ((keys.id + keys.token).find_first_of(std::string_view("\r\n\0", 3)) != std::string::npos)
    fail(ErrorCode::io, "the AWS keys from {} have a line break in them. Set them again", origin);
  return keys;
}

AwsKeys keys_from_json(std::string_view text, std::string_view origin) {
  AwsKeys keys;
  std::string expiry;
  try {
    const JsonDocument json(text, "", ErrorCode::io);
    const Json root = json.root();
    if (json.count_or(root, "Version", 1) != 1) json.reject("Version", "1");
    keys.id = json.text_or(root, "AccessKeyId");
    keys.secret = json.text_or(root, "SecretAccessKey");
    keys.token = json.text_or(root, "SessionToken", json.text_or(root, "Token"));
    expiry = json.text_or(root, "Expiration");
  } catch (const Error&) {
    // The parser's own message could show a secret.
    fail(ErrorCode::io, "{} did not give AWS keys as JSON of version 1. Check it", origin);
  }
  keys.expires = parse_expiry(expiry, origin);
  return checked_keys(std::move(keys), origin);
}

}  // namespace tensorkeep::remote
