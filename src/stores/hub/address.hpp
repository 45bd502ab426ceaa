#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace tensorkeep::remote {

/// The parts of hf://[kind/]owner/name[@revision][/path].
struct HubAddress {
  explicit HubAddress(std::string_view url);
  /// From the URL of a repository's page, or of a file's or a folder's, as a browser shows it.
  static std::optional<HubAddress> from_page(std::string_view text);

  /// A bucket has no revisions, and its files can change.
  bool is_bucket() const { return kind == "buckets"; }
  std::string repository() const;
  std::string url() const;
  std::string api() const;

  std::string kind = "models";
  std::string owner;
  std::string name;
  std::string revision = "main";
  std::string path;
};

bool is_commit(std::string_view revision);

/// `HF_ENDPOINT`, or the Hub itself, with no slash at its end.
std::string hub_endpoint();
/// Whether the URL is on the Hub itself, or on `HF_ENDPOINT`.
bool is_on_hub(std::string_view url);

}  // namespace tensorkeep::remote
