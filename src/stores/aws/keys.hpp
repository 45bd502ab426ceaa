#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "stores/http/exchange.hpp"

namespace tensorkeep::remote {

using Moment = std::chrono::time_point<std::chrono::system_clock, std::chrono::milliseconds>;

struct AwsKeys {
  /// Empty if there are no keys.
  std::string id;
  std::string secret;
  std::string token;
  std::optional<Moment> expires;

  /// Those that sign a request, with no region yet.
  Credentials as_credentials() const;
};

/// One way to get keys.
struct KeySource {
  /// For messages, such as "the container's role". It holds no secret.
  std::string name;
  /// Sources with one identity give the same keys, so the process fetches those once.
  std::string identity;
  /// Gives no keys, or throws, if there are none.
  std::function<AwsKeys()> fetch;
  /// Used in its place once there have been keys, if that must try harder.
  std::function<AwsKeys()> renew;
};

/// Refuses keys that are incomplete, or that no header could carry. `origin` is a source's name.
AwsKeys checked_keys(AwsKeys keys, std::string_view origin);
/// From the JSON of a `credential_process`, a container or an instance.
AwsKeys keys_from_json(std::string_view text, std::string_view origin);
/// A time as ISO 8601 writes it. Nothing if `text` is empty.
std::optional<Moment> parse_expiry(std::string_view text, std::string_view origin);

}  // namespace tensorkeep::remote
