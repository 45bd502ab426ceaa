#include "core/base/url.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "core/base/text.hpp"
#include "core/platform/paths.hpp"

namespace tensorkeep {

bool is_url(std::string_view location) {
  // On Windows, one letter is a drive.
  constexpr std::size_t shortest_scheme = platform::has_windows_names ? 2 : 1;
  const std::size_t slash = location.find('/');
  return slash != std::string_view::npos && slash > shortest_scheme &&
         location.substr(slash - 1, 3) == "://";
}

Url::Url(std::string_view text) {
  const std::size_t end = text.find("://");
  if (end == std::string_view::npos) return;
  scheme = lower_case(text.substr(0, end));
  text.remove_prefix(end + 3);
  if (is_http()) {
    text = text.substr(0, text.find('#'));
    query = text.substr(std::min(text.find('?'), text.size()));
    text.remove_suffix(query.size());
  }
  authority = text.substr(0, text.find('/'));
  path = text.substr(authority.size());
}

std::string without_secrets(std::string_view location) {
  if (!is_url(location)) return std::string(location);
  const Url url(location);
  std::string_view rest = location.substr(url.scheme.size() + 3);
  // A password that was not encoded can hold a slash, and so seem to be a port and a path.
  const std::string_view host = url.authority.substr(url.authority.rfind('@') + 1);
  const std::size_t colon = host.rfind(':');
  const bool is_cut = colon != std::string_view::npos && !host.ends_with(']') &&
                      (!url.is_http() || !parse_count(host.substr(colon + 1)));
  if (is_cut && rest.find('@') == std::string_view::npos) rest = rest.substr(0, colon);
  // Azure writes container@account.
  const bool names_container = (url.scheme.starts_with("abfs") || url.scheme == "az") &&
                               url.authority.find(':') == std::string_view::npos;
  if (!names_container) rest.remove_prefix((is_cut ? rest : url.authority).rfind('@') + 1);
  // A key of S3 may have a question mark of its own.
  const std::size_t query = rest.find_first_of(url.is_http() ? "?#" : "?");
  if (url.is_http() || rest.find('=', query) != std::string_view::npos)
    rest = rest.substr(0, query);
  return fmt::format("{}://{}", url.scheme, rest);
}

std::string percent_encoded(std::string_view text, std::string_view kept) {
  std::string out;
  for (const char each : text) {
    const bool is_plain = (each >= 'a' && each <= 'z') || (each >= 'A' && each <= 'Z') ||
                          (each >= '0' && each <= '9') ||
                          std::string_view("-._~").find(each) != std::string_view::npos ||
                          kept.find(each) != std::string_view::npos;
    out +=
        is_plain ? std::string(1, each) : fmt::format("%{:02X}", static_cast<unsigned char>(each));
  }
  return out;
}

std::string percent_decoded(std::string_view text) {
  std::string out;
  for (std::size_t at = 0; at < text.size(); ++at) {
    unsigned char code = 0;
    const char* digits = text.data() + at + 1;
    const bool is_escape = text[at] == '%' && at + 2 < text.size() &&
                           std::from_chars(digits, digits + 2, code, 16).ptr == digits + 2;
    out += is_escape ? static_cast<char>(code) : text[at];
    at += is_escape ? 2 : 0;
  }
  return out;
}

}  // namespace tensorkeep
