#pragma once

#include <string>
#include <string_view>

namespace tensorkeep {

/// Whether its first slash is that of a `://`, whatever the scheme. All else is a local path.
bool is_url(std::string_view location);

/// Views of a URL's parts. Only HTTP has a query.
struct Url {
  explicit Url(std::string_view text);

  /// In lower case.
  std::string scheme;
  /// With any user and port.
  std::string_view authority;
  /// Empty, or from its slash.
  std::string_view path;
  /// Empty, or from its question mark.
  std::string_view query;

  bool is_http() const { return scheme == "https" || scheme == "http"; }
  std::string origin() const { return scheme + "://" + std::string(authority); }
};

/// A URL without its password and its query, which may be signed. A path stays as it is.
std::string without_secrets(std::string_view location);

/// Leaves only letters, digits, `-._~` and what is in `kept`.
std::string percent_encoded(std::string_view text, std::string_view kept = "");
std::string percent_decoded(std::string_view text);

}  // namespace tensorkeep
