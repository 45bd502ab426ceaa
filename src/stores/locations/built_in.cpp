#include "stores/locations/built_in.hpp"

#include "core/base/url.hpp"
#include "stores/http/web.hpp"
#include "stores/hub/hub.hpp"
#include "stores/locations/location.hpp"
#include "stores/s3/google_bucket.hpp"
#include "stores/s3/s3_store.hpp"

namespace tensorkeep {
namespace {

constinit const Lasting<remote::WebAndHubStore> web_servers;
constinit const Lasting<remote::S3Store> buckets;
constinit const Lasting<remote::HubStore> hub_repositories;

constexpr BuiltInRow remote_rows[] = {
    {"http", &web_servers.store}, {"https", &web_servers.store},   {"s3", &buckets.store},
    {"gs", &buckets.store},       {"hf", &hub_repositories.store},
};

}  // namespace

std::span<const BuiltInRow> built_in_rows() { return remote_rows; }

bool lacks_google_keys(std::string_view scheme) {
  return scheme == "gs" && !remote::has_google_keys();
}

std::string remark_on_resolving(const Location& given, const Location& answer) {
  const bool is_from_hub = answer.scheme() == "hf" && given != answer &&
                           (given.scheme() == "hf" || Url(given.text()).is_http()) &&
                           dynamic_cast<const remote::HubStore*>(&store_for(answer)) != nullptr;
  return is_from_hub ? remote::HubStore::remark_on(given, answer) : "";
}

}  // namespace tensorkeep
