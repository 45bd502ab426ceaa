#include "stores/http/signature.hpp"

#include <fmt/chrono.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <utility>

#include "core/base/text.hpp"
#include "core/base/url.hpp"
#include "core/digests/sha.hpp"

namespace tensorkeep::remote {
namespace {

constexpr const char* algorithm = "AWS4-HMAC-SHA256";

/// The value of the Host header, which has no user, and no port that the scheme implies.
std::string host_of(const Url& url) {
  std::string_view host = url.authority.substr(url.authority.rfind('@') + 1);
  const std::string_view implied = url.scheme == "https" ? ":443" : ":80";
  if (host.ends_with(implied)) host.remove_suffix(implied.size());
  return std::string(host);
}

std::string canonical_query(std::string_view url) {
  url = url.substr(0, url.find('#'));
  std::string_view rest = url.substr(std::min(url.find('?'), url.size()));
  std::vector<std::pair<std::string, std::string>> pairs;
  while (rest.size() > 1) {
    const std::string_view pair = rest.substr(1, rest.find('&', 1) - 1);
    rest.remove_prefix(pair.size() + 1);
    const std::string_view key = pair.substr(0, pair.find('='));
    const std::string_view value = pair.substr(std::min(key.size() + 1, pair.size()));
    pairs.emplace_back(percent_encoded(percent_decoded(key)),
                       percent_encoded(percent_decoded(value)));
  }
  std::ranges::sort(pairs);
  std::string query;
  for (const auto& [key, value] : pairs)
    query += fmt::format("{}{}={}", query.empty() ? "" : "&", key, value);
  return query;
}

std::string canonical_value(std::string_view value) {
  std::string text(trimmed(value));
  const auto are_spaces = [](char left, char right) { return left == ' ' && right == ' '; };
  text.erase(std::unique(text.begin(), text.end(), are_spaces), text.end());
  return text;
}

/// The headers that S3 wants signed. A proxy may change the others.
std::map<std::string, std::string> headers_to_sign(const std::vector<std::string>& lines) {
  std::map<std::string, std::string> chosen;
  for (const std::string_view line : lines) {
    const std::size_t colon = line.find(':');
    const std::string name = lower_case(line.substr(0, colon));
    if (name == "host" || name == "content-type" || name == "content-md5" ||
        name.starts_with("x-amz-"))
      chosen[name] = canonical_value(line.substr(colon + 1));
  }
  return chosen;
}

std::string hash_of(std::string_view text) {
  Sha sha(Sha::Kind::sha256);
  sha.add(std::as_bytes(std::span(text)));
  return sha.finish();
}

}  // namespace

std::vector<std::string> signing_headers(std::string_view method, std::string_view url,
                                         const std::vector<std::string>& headers,
                                         std::span<const std::byte> body,
                                         const Credentials& credentials,
                                         std::chrono::system_clock::time_point now) {
  const Url parts(url);
  const std::string time =
      fmt::format("{:%Y%m%dT%H%M%SZ}", fmt::gmtime(std::chrono::system_clock::to_time_t(now)));
  std::vector<std::string> added{"Host: " + host_of(parts), "x-amz-date: " + time};
  const bool is_s3 = credentials.service == "s3";
  const std::string payload = is_s3 ? "UNSIGNED-PAYLOAD" : hash_of(as_text(body));
  if (is_s3) added.push_back("x-amz-content-sha256: " + payload);
  std::vector<std::string> all = headers;
  all.insert(all.end(), added.begin(), added.end());
  std::string lines;
  std::string names;
  for (const auto& [name, value] : headers_to_sign(all)) {
    lines += fmt::format("{}:{}\n", name, value);
    names += (names.empty() ? "" : ";") + name;
  }

  const std::string path =
      parts.path.empty() ? "/" : percent_encoded(percent_decoded(parts.path), "/");
  const std::string request = fmt::format("{}\n{}\n{}\n{}\n{}\n{}", method, path,
                                          canonical_query(url), lines, names, payload);
  const std::vector<std::string> steps{time.substr(0, time.find('T')), credentials.region,
                                       credentials.service, "aws4_request"};
  const std::string scope = fmt::format("{}", fmt::join(steps, "/"));
  std::string key = "AWS4" + credentials.secret_key;
  for (const std::string& step : steps) key = hmac_sha256(key, step);
  const std::string signature =
      hmac_sha256(key, fmt::format("{}\n{}\n{}\n{}", algorithm, time, scope, hash_of(request)));
  added.push_back(fmt::format("Authorization: {} Credential={}/{}, SignedHeaders={}, Signature={}",
                              algorithm, credentials.key_id, scope, names, as_hex(signature)));
  return added;
}

}  // namespace tensorkeep::remote
