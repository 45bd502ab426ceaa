#include "stores/hub/hub.hpp"

#include <algorithm>
#include <utility>

#include "stores/hub/repository.hpp"

namespace tensorkeep::remote {
namespace {

class HubFolder final : public Folder {
 public:
  explicit HubFolder(HubAddress address)
      : address_(std::move(address)), repository_(Repository::of(address_)) {}

  std::string path_of(std::string_view name) const override {
    return address_.url() + std::string(name);
  }
  std::string name() const override {
    return address_.path.empty() ? address_.name : Folder::name();
  }
  bool lists_everything() const override { return repository_->lists_everything(inside("")); }

 private:
  std::shared_ptr<const Source> open_checked(std::string_view name) const override {
    return repository_->open(normal_name(address_.path + std::string(name)));
  }

  Listing list_checked(std::string_view inner) const override {
    return repository_->list(inside(inner));
  }

  std::string inside(std::string_view inner) const {
    const std::string path = normal_name(address_.path + std::string(inner));
    return path.empty() || path.ends_with('/') ? path : path + "/";
  }

  HubAddress address_;
  std::shared_ptr<Repository> repository_;
};

}  // namespace

std::shared_ptr<const Source> HubStore::open(const Location& file, bool read_ahead) const {
  return RemoteStore::open(pinned(HubAddress(file.text())).url(), read_ahead);
}

Location HubStore::resolve(const Location& location) const {
  const HubAddress address = pinned(HubAddress(location.text()));
  Location place = address.url();
  if (place.names_folder() || is_named_as_file(place.text())) return place;
  const CachedCommit cache(address);
  if (cache.has(address.path)) return place;
  if (cache.has_folder(address.path)) return place.as_folder();
  const Listing around = list(place.parent());
  const FolderEntry* entry = find_entry(around, place.leaf());
  return entry != nullptr && entry->is_folder ? place.as_folder() : place;
}

std::shared_ptr<const Folder> HubStore::folder(const Location& location,
                                               bool /*read_ahead*/) const {
  return std::make_shared<HubFolder>(pinned(HubAddress(location.as_folder().text())));
}

bool HubStore::is_current(const Source& file, const Location& location) const {
  // A commit never changes.
  return !HubAddress(location.text()).is_bucket() || RemoteStore::is_current(file, location);
}

std::string HubStore::remark_on(const Location& given, const Location& resolved) {
  const auto page = HubAddress::from_page(given.text());
  return remark_on_outage(page ? *page : HubAddress(given.text()), HubAddress(resolved.text()));
}

std::shared_ptr<const Source> WebAndHubStore::open(const Location& file, bool read_ahead) const {
  const auto page = HubAddress::from_page(file.text());
  return page ? hub_.open(page->url(), read_ahead) : WebStore::open(file, read_ahead);
}

Location WebAndHubStore::resolve(const Location& location) const {
  const auto page = HubAddress::from_page(location.text());
  return page ? hub_.resolve(page->url()) : WebStore::resolve(location);
}

std::shared_ptr<const Folder> WebAndHubStore::folder(const Location& location,
                                                     bool read_ahead) const {
  const auto page = HubAddress::from_page(location.text());
  return page ? hub_.folder(page->url(), read_ahead) : WebStore::folder(location, read_ahead);
}

std::shared_ptr<const Service> WebAndHubStore::service_for(const Location& location) const {
  return is_on_hub(location.text()) ? std::make_shared<HubWebService>()
                                    : WebStore::service_for(location);
}

}  // namespace tensorkeep::remote
