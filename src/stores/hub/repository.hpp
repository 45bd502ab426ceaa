#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "stores/hub/cache.hpp"
#include "stores/hub/hub_service.hpp"
#include "tensorkeep/folder.hpp"

namespace tensorkeep::remote {

/// The address with a commit as its revision: the Hub's, or the cache's if the Hub cannot say.
HubAddress pinned(HubAddress address);
/// A warning if `pinned` has just had to take the cache's commit, and otherwise nothing.
std::string remark_on_outage(const HubAddress& given, const HubAddress& resolved);

/// One commit, from the cache where that has it and otherwise from the Hub; or one bucket. It
/// remembers a commit's listings and open files, so that none is asked for twice while any of its
/// files is in use. Paths start at its root, and those of folders are empty or end in a slash.
class Repository final : public std::enable_shared_from_this<Repository> {
 public:
  /// `address` is pinned.
  static std::shared_ptr<Repository> of(const HubAddress& address);
  Repository(const HubAddress& address, std::shared_ptr<const HubService> hub);

  std::shared_ptr<const Source> open(const std::string& path);
  Listing list(const std::string& folder);
  /// False if listings come from a cache that may lack some files, for want of the Hub.
  bool lists_everything(const std::string& folder);

 private:
  bool is_cut_off();
  std::string url_of(const std::string& path) const;
  /// Throws `not_found` where that is known without a download.
  void refuse_if_absent(const std::string& path);
  /// Nothing if the cache must do.
  std::optional<Listing> listing_from_hub(const std::string& folder, bool can_do_without);
  Listing fetch_listing(const std::string& folder, bool is_optional) const;

  HubAddress address_;
  std::shared_ptr<const HubService> hub_;
  CachedCommit cache_;

  std::mutex mutex_;
  std::map<std::string, Listing> listings_;
  std::map<std::string, std::shared_ptr<const Source>> files_;
  /// Why the Hub's listings are done without.
  std::optional<Error> outage_;
};

}  // namespace tensorkeep::remote
