#include "stores/hub/repository.hpp"

#include <set>
#include <utility>

#include "core/base/fail.hpp"
#include "core/base/per_process.hpp"
#include "core/base/url.hpp"
#include "core/io/checked_calls.hpp"
#include "core/io/folder.hpp"
#include "core/json/document.hpp"
#include "core/platform/paths.hpp"
#include "stores/http/remote_source.hpp"
#include "stores/http/user_files.hpp"
#include "stores/hub/outages.hpp"

namespace tensorkeep::remote {
namespace {

bool is_offline() { return is_switched_on({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}); }

[[noreturn]] void fail_offline() {
  fail(ErrorCode::not_found,
       "it is not in the Hub's cache, and HF_HUB_OFFLINE is set. Download it, or unset that");
}

/// Whether a model can open without such a file.
bool is_setting(std::string_view path) {
  return path.ends_with(".json") && !path.ends_with(".index.json");
}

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

void add_entries(const std::string& body, const std::string& folder, Listing& listing) {
  const JsonDocument json("{\"tree\":" + body + "}", "the Hub's listing", ErrorCode::unavailable);
  for (const Json entry : json.array(json.field(json.root(), "tree"), "tree")) {
    const std::string path(json.text_or(entry, "path"));
    if (!path.starts_with(folder) || !is_entry_name(path.substr(folder.size()))) continue;
    listing.push_back({path.substr(folder.size()), json.count_or(entry, "size", 0),
                       json.text_or(entry, "type") == "directory"});
  }
}

}  // namespace

HubAddress pinned(HubAddress address) {
  if (address.is_bucket() || is_commit(address.revision)) return address;
  const std::string target = address.api() + "/revision/" + percent_encoded(address.revision);
  address.revision = cached_commit(address);
  if (is_offline()) {
    if (address.revision.empty()) fail_offline();
    return address;
  }
  const bool is_cached =
      !address.revision.empty() && CachedCommit(address).can_stand_in_for(address.path);
  const HubService hub(address);
  try {
    const Reply reply = is_cached ? send_optional(hub, target) : hub.send(target);
    const JsonDocument json(reply.body, "the Hub's reply", ErrorCode::unavailable);
    const std::string_view commit = json.text_or(json.root(), "sha");
    if (!is_commit(commit)) json.reject("sha", "a commit");
    address.revision = commit;
  } catch (const Error& error) {
    if (!is_cached || !is_outage(error)) throw;
  }
  return address;
}

std::string remark_on_outage(const HubAddress& given, const HubAddress& resolved) {
  if (given.revision == resolved.revision || is_offline()) return {};
  const std::string cause = present_outage(HubService(given));
  if (cause.empty()) return {};
  return fmt::format("this is the cached commit, which may be older than {}, since {}",
                     quote(given.revision), cause);
}

std::shared_ptr<Repository> Repository::of(const HubAddress& address) {
  auto hub = std::make_shared<const HubService>(address);
  const std::string key =
      fmt::format("{}\n{}", hub->identity(), name_of(CachedCommit::folder_of(address)));
  struct InUse {
    std::mutex mutex;
    std::map<std::string, std::weak_ptr<Repository>> by_key;
  };
  static PerProcess<InUse> all;
  InUse& in_use = all.get();
  const std::scoped_lock lock(in_use.mutex);
  std::erase_if(in_use.by_key, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<Repository> repository = in_use.by_key[key].lock();
  if (!repository || (repository->is_cut_off() && present_outage(*hub).empty()))
    repository = std::make_shared<Repository>(address, std::move(hub));
  in_use.by_key[key] = repository;
  return repository;
}

Repository::Repository(const HubAddress& address, std::shared_ptr<const HubService> hub)
    : address_(address), hub_(std::move(hub)), cache_(address) {
  address_.path.clear();
}

bool Repository::is_cut_off() {
  const std::scoped_lock lock(mutex_);
  return outage_.has_value();
}

std::string Repository::url_of(const std::string& path) const { return address_.url() + path; }

std::shared_ptr<const Source> Repository::open(const std::string& path) {
  return with_file(url_of(path), [&]() -> std::shared_ptr<const Source> {
    if (cache_.has(path)) return open_file(cache_.snapshot() / platform::path_of(path));
    if (is_offline()) fail_offline();
    if (address_.is_bucket()) {
      return std::make_shared<RemoteSource>(
          hub_, fmt::format("/{}/resolve/{}", address_.repository(), percent_encoded(path)),
          url_of(path));
    }
    refuse_if_absent(path);
    std::unique_lock lock(mutex_);
    if (!files_.contains(path)) {
      lock.unlock();
      auto file =
          std::make_shared<RemoteSource>(hub_,
                                         fmt::format("/{}/resolve/{}/{}", address_.repository(),
                                                     address_.revision, percent_encoded(path, "/")),
                                         url_of(path));
      lock.lock();
      files_.emplace(path, std::move(file));
    }
    return {shared_from_this(), files_[path].get()};
  });
}

void Repository::refuse_if_absent(const std::string& path) {
  const std::string folder = path.substr(0, path.rfind('/') + 1);
  bool is_absent = cache_.knows_absent(path);
  // The listing says whether the Hub is up, far sooner than the attempts at a download would.
  const bool is_optional =
      cache_.can_stand_in_for(folder) || (is_setting(path) && cache_.has_weights_in(folder));
  if (!is_absent && is_optional && !is_weights_name(path) && !listing_from_hub(folder, true)) {
    const std::scoped_lock lock(mutex_);
    fail(ErrorCode::not_found, "this file is not in the Hub's cache, and cannot be fetched: {}",
         outage_->cause());
  }
  const std::scoped_lock lock(mutex_);
  if (const auto known = listings_.find(folder); known != listings_.end()) {
    is_absent |=
        std::ranges::count(known->second, path.substr(folder.size()), &FolderEntry::name) == 0;
  }
  if (is_absent) fail(ErrorCode::not_found, "the repository has no such file. Check its name");
}

Listing Repository::list(const std::string& folder) {
  if (!is_offline() && !cache_.has_all_in(folder)) {
    if (auto listing = listing_from_hub(folder, cache_.can_stand_in_for(folder)))
      return std::move(*listing);
  }
  return local_folder(cache_.snapshot())->list(folder);
}

bool Repository::lists_everything(const std::string& folder) {
  return is_offline() || !cache_.can_stand_in_for(folder) || cache_.has_all_in(folder) ||
         listing_from_hub(folder, true);
}

std::optional<Listing> Repository::listing_from_hub(const std::string& folder,
                                                    bool can_do_without) {
  if (address_.is_bucket()) return fetch_listing(folder, false);
  std::unique_lock lock(mutex_);
  if (const auto known = listings_.find(folder); known != listings_.end()) return known->second;
  // The first answer holds. A model that came partly from each would miss files in silence.
  if (outage_ && can_do_without) return std::nullopt;
  const bool is_optional = listings_.empty() && can_do_without;
  lock.unlock();
  try {
    Listing listing = fetch_listing(folder, is_optional);
    lock.lock();
    return listings_[folder] = std::move(listing);
  } catch (const Error& error) {
    if (!is_optional || !is_outage(error)) throw;
    lock.lock();
    outage_ = error;
    return std::nullopt;
  }
}

Listing Repository::fetch_listing(const std::string& folder, bool is_optional) const {
  const std::string inner = folder.empty() ? "" : folder.substr(0, folder.size() - 1);
  std::string target = address_.api() + "/tree";
  if (!address_.is_bucket()) target += "/" + address_.revision;
  if (!inner.empty()) target += "/" + percent_encoded(inner, address_.is_bucket() ? "" : "/");
  Listing listing;
  std::set<std::string> pages;
  try {
    for (std::string page = address_.is_bucket() ? "?recursive=false" : "";
         pages.insert(page).second;) {
      const Reply reply =
          is_optional ? send_optional(*hub_, target + page) : hub_->send(target + page);
      add_entries(reply.body, folder, listing);
      page = next_page(reply);
      if (page.empty()) break;
    }
  } catch (const Error& error) {
    if (error.code() != ErrorCode::not_found || folder.empty() || pages.size() > 1) throw;
  }
  return listing;
}

}  // namespace tensorkeep::remote
