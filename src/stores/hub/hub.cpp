#include "stores/hub/hub.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "core/base/fail.hpp"
#include "core/base/url.hpp"
#include "core/json/document.hpp"
#include "stores/http/remote_source.hpp"
#include "stores/http/user_files.hpp"

namespace tensorkeep::remote {
namespace {

namespace fs = std::filesystem;

fs::path hub_home() {
  return user_path({"HF_HOME"}, user_path({"XDG_CACHE_HOME"}, "~/.cache") / "huggingface");
}

bool is_offline() { return is_switched_on({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}); }

[[noreturn]] void fail_offline() {
  fail(ErrorCode::not_found,
       "it is not in the Hub's cache, and HF_HUB_OFFLINE is set. Download it, or unset that");
}

bool is_commit(std::string_view revision) {
  return revision.size() == 40 &&
         revision.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

std::string take_part(std::string_view& rest) {
  std::string part(rest.substr(0, rest.find('/')));
  rest.remove_prefix(std::min(rest.size(), part.size() + 1));
  return part;
}

struct Address {
  explicit Address(std::string_view url) {
    std::string_view rest = url.substr(url.find("://") + 3);
    if (rest.starts_with("datasets/") || rest.starts_with("spaces/")) kind = take_part(rest);
    owner = take_part(rest);
    name = take_part(rest);
    if (const std::size_t at = name.find('@'); at != std::string::npos) {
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
        ("/" + path + "/").find("/../") != std::string::npos || path.starts_with('/'))
      fail(ErrorCode::invalid_argument, "write it as hf://owner/name[@revision][/file]");
  }

  std::string repository() const {
    return fmt::format("{}{}/{}", kind == "models" ? "" : kind + "/", owner, name);
  }
  std::string url() const { return fmt::format("hf://{}@{}/{}", repository(), revision, path); }
  std::string api() const { return fmt::format("/api/{}/{}/{}", kind, owner, name); }
  fs::path cache() const {
    return user_path({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, hub_home() / "hub") /
           fmt::format("{}--{}--{}", kind, owner, name);
  }

  std::string kind = "models";
  std::string owner;
  std::string name;
  std::string revision = "main";
  std::string path;
};

class Hub final : public Service {
 public:
  explicit Hub(std::string repository)
      : repository_(std::move(repository)),
        endpoint_(first_variable({"HF_ENDPOINT"})),
        token_(first_variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"})) {
    while (endpoint_.ends_with('/')) endpoint_.pop_back();
    if (endpoint_.empty()) endpoint_ = "https://huggingface.co";
    if (!Url(endpoint_).is_http())
      fail(ErrorCode::invalid_argument, "HF_ENDPOINT must start with https:// or http://");
    if (token_.empty()) token_ = text_if_there(user_path({"HF_TOKEN_PATH"}, hub_home() / "token"));
    if (is_switched_on({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) token_.clear();
  }

  bool is_immutable() const override { return true; }

 private:
  std::string url_of(const std::string& target) const override { return endpoint_ + target; }

  Credentials credentials() const override {
    return token_.empty() ? Credentials() : Credentials{{"Authorization: Bearer " + token_}};
  }

  void fail_with(const Reply& reply) const override {
    const std::string code = reply.header("x-error-code");
    const char* log_in = token_.empty() ? "set HF_TOKEN, or run `hf auth login`"
                                        : "check that your token is valid, and may read it";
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
    if (reply.status == 403)
      fail(ErrorCode::io, "the Hub denies access (403). Check the name, and {}", log_in);
    Service::fail_with(reply);
  }

  std::string repository_;
  std::string endpoint_;
  std::string token_;
};

/// The query of the next page. Only that is taken from the link, so the token goes nowhere else.
std::string next_page(const Reply& reply) {
  const std::string links = reply.header("link");
  const std::size_t relation = std::min(links.find("rel=\"next\""), links.find("rel=next"));
  if (relation == std::string::npos) return {};
  const std::size_t end = links.rfind('>', relation);
  const std::size_t start = links.find('?', links.rfind('<', end));
  if (start > end || end == std::string::npos)
    fail(ErrorCode::unavailable, "the Hub's listing has a next page that cannot be found");
  return links.substr(start, end - start);
}

class HubFolder final : public Folder {
 public:
  explicit HubFolder(Address address)
      : address_(std::move(address)),
        hub_(std::make_shared<Hub>(address_.repository())),
        cached_(address_.cache() / "snapshots" / address_.revision / address_.path) {}

  std::string path_of(std::string_view name) const override {
    return address_.url() + std::string(name);
  }
  std::string name() const override {
    return address_.path.empty() ? address_.name : Folder::name();
  }

 private:
  std::shared_ptr<const Source> open_checked(std::string_view name) const override {
    std::error_code ignored;
    if (fs::is_regular_file(cached_ / name, ignored)) return open_file(cached_ / name);
    if (is_offline()) with_file(path_of(name), fail_offline);
    return std::make_shared<RemoteSource>(
        hub_,
        fmt::format("/{}/resolve/{}/{}", address_.repository(), address_.revision,
                    percent_encoded(address_.path + std::string(name), "/")),
        path_of(name));
  }

  Listing list_checked(std::string_view inner) const override {
    if (is_offline()) return local_folder(cached_)->list(inner);
    std::string path = "/" + address_.path + std::string(inner);
    while (path.ends_with('/')) path.pop_back();
    const std::string target =
        fmt::format("{}/tree/{}{}", address_.api(), address_.revision, percent_encoded(path, "/"));
    Listing listing;
    std::set<std::string> pages;
    try {
      for (std::string page; pages.insert(page).second;) {
        const Reply reply = hub_->send(target + page);
        add_entries(reply.body, path + "/", listing);
        page = next_page(reply);
      }
    } catch (const Error& error) {
      if (error.code() != ErrorCode::not_found || path.empty() || pages.size() > 1) throw;
    }
    return listing;
  }

  static void add_entries(const std::string& body, const std::string& prefix, Listing& listing) {
    const JsonDocument json("{\"tree\":" + body + "}", "the Hub's listing", ErrorCode::unavailable);
    for (const Json entry : json.array(json.field(json.root(), "tree"), "tree")) {
      const std::string path = "/" + std::string(json.text_or(entry, "path"));
      if (!path.starts_with(prefix) || !is_entry_name(path.substr(prefix.size()))) continue;
      listing.push_back({path.substr(prefix.size()), json.count_or(entry, "size", 0),
                         json.text_or(entry, "type") == "directory"});
    }
  }

  Address address_;
  std::shared_ptr<const Hub> hub_;
  fs::path cached_;
};

Address pinned(Address address) {
  if (is_commit(address.revision)) return address;
  if (is_offline()) {
    address.revision = text_if_there(address.cache() / "refs" / address.revision);
    if (!is_commit(address.revision)) fail_offline();
    return address;
  }
  const Reply reply = Hub(address.repository())
                          .send(address.api() + "/revision/" + percent_encoded(address.revision));
  const JsonDocument json(reply.body, "the Hub's reply", ErrorCode::unavailable);
  address.revision = json.text_or(json.root(), "sha");
  if (!is_commit(address.revision)) json.reject("sha", "a commit");
  return address;
}

}  // namespace

std::shared_ptr<const Source> HubStore::open(const Location& file, bool read_ahead) const {
  return RemoteStore::open(pinned(Address(file.text())).url(), read_ahead);
}

Location HubStore::resolve(const Location& location) const {
  Location place = pinned(Address(location.text())).url();
  if (place.names_folder() || is_named_as_file(place.text())) return place;
  const Listing around = list(place.parent());
  const FolderEntry* entry = find_entry(around, place.leaf());
  return entry != nullptr && entry->is_folder ? place.as_folder() : place;
}

std::shared_ptr<const Folder> HubStore::folder(const Location& location,
                                               bool /*read_ahead*/) const {
  return std::make_shared<HubFolder>(pinned(Address(location.as_folder().text())));
}

}  // namespace tensorkeep::remote
