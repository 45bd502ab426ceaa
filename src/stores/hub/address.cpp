#include "stores/hub/address.hpp"

#include <algorithm>
#include <array>

#include "core/base/fail.hpp"
#include "core/base/url.hpp"
#include "stores/http/user_files.hpp"

namespace tensorkeep::remote {
namespace {

std::string take_part(std::string_view& rest) {
  std::string part(rest.substr(0, rest.find('/')));
  rest.remove_prefix(std::min(rest.size(), part.size() + 1));
  return part;
}

std::string take_kind(std::string_view& rest) {
  constexpr auto kinds =
      std::to_array<std::string_view>({"models/", "datasets/", "spaces/", "kernels/", "buckets/"});
  const auto is_start = [&](std::string_view kind) { return rest.starts_with(kind); };
  return std::ranges::any_of(kinds, is_start) ? take_part(rest) : "models";
}

bool is_hub_itself(const Url& url) {
  const std::string host = lower_case(url.authority);
  return url.scheme == "https" && (host == "huggingface.co" || host == "hf.co");
}

/// The path below the Hub's root, without its first slash.
std::optional<std::string_view> path_on_hub(const Url& url) {
  const std::string endpoint = first_variable({"HF_ENDPOINT"});
  const Url own(endpoint);
  std::string root(own.path);
  if (!root.ends_with('/')) root += '/';
  if (is_hub_itself(url)) {
    root = "/";
  } else if (!url.is_http() || url.origin() != own.origin()) {
    return std::nullopt;
  }
  return url.path.starts_with(root) ? std::optional(url.path.substr(root.size())) : std::nullopt;
}

}  // namespace

bool is_commit(std::string_view revision) {
  return revision.size() == 40 &&
         revision.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

std::string hub_endpoint() {
  const std::string endpoint = checked_endpoint(first_variable({"HF_ENDPOINT"}), "HF_ENDPOINT");
  return endpoint.empty() ? "https://huggingface.co" : endpoint;
}

bool is_on_hub(std::string_view url) { return path_on_hub(Url(url)).has_value(); }

HubAddress::HubAddress(std::string_view url) {
  std::string_view rest = url.substr(url.find("://") + 3);
  kind = take_kind(rest);
  owner = take_part(rest);
  name = take_part(rest);
  if (const std::size_t at = name.find('@'); at != std::string::npos && !is_bucket()) {
    revision = percent_decoded(name.substr(at + 1));
    name.resize(at);
  }
  if (revision == "refs" && (rest.starts_with("pr/") || rest.starts_with("convert/"))) {
    revision += "/" + take_part(rest);
    revision += "/" + take_part(rest);
  }
  path = rest;
  const auto is_name = [](const std::string& part) {
    return !part.empty() && part[0] != '.' && percent_encoded(part) == part;
  };
  if (!is_name(owner) || !is_name(name) || revision.empty() || revision[0] == '/' ||
      revision.find("..") != std::string::npos ||
      ("/" + path + "/").find("/../") != std::string::npos || path.starts_with('/')) {
    fail(ErrorCode::invalid_argument, "write it as {}",
         is_bucket() ? "hf://buckets/owner/name[/file]" : "hf://owner/name[@revision][/file]");
  }
}

std::optional<HubAddress> HubAddress::from_page(std::string_view text) {
  const Url url(text);
  auto rest = path_on_hub(url);
  if (!rest) return std::nullopt;
  const std::string kind = take_kind(*rest);
  const std::string owner = take_part(*rest);
  const std::string name = take_part(*rest);
  const std::string view = take_part(*rest);
  // Another server may have plain files two levels down, and an old name has no owner.
  const bool is_front_page = view.empty() && rest->empty() && !name.empty() && is_hub_itself(url);
  if (owner == "api" || name == "resolve" || (!is_front_page && view != "blob" && view != "tree"))
    return std::nullopt;
  std::string address = fmt::format("hf://{}/{}/{}", kind, owner, name);
  if (!is_front_page && kind != "buckets") address += "@" + take_part(*rest);
  return HubAddress(address + "/" + percent_decoded(*rest));
}

std::string HubAddress::repository() const {
  return fmt::format("{}{}/{}", kind == "models" ? "" : kind + "/", owner, name);
}

std::string HubAddress::url() const {
  if (is_bucket()) return fmt::format("hf://{}/{}", repository(), path);
  return fmt::format("hf://{}@{}/{}", repository(), percent_encoded(revision), path);
}

std::string HubAddress::api() const { return fmt::format("/api/{}/{}/{}", kind, owner, name); }

}  // namespace tensorkeep::remote
