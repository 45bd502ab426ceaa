#include "stores/aws/endpoints.hpp"

#include <algorithm>
#include <utility>

#include "core/base/fail.hpp"
#include "core/base/url.hpp"
#include "core/platform/paths.hpp"
#include "stores/http/user_files.hpp"

namespace tensorkeep::remote {
namespace {

struct Partition {
  std::string_view region_prefix;
  std::string_view domain;
  std::string_view dual_stack_domain;
};

constexpr Partition partitions[] = {
    {"cn-", "amazonaws.com.cn", "api.amazonwebservices.com.cn"},
    {"eusc-", "amazonaws.eu", "api.amazonwebservices.eu"},
    {"us-iso-", "c2s.ic.gov", "api.aws.ic.gov"},
    {"us-isob-", "sc2s.sgov.gov", "api.aws.scloud"},
    {"eu-isoe-", "cloud.adc-e.uk", "api.cloud-aws.adc-e.uk"},
    {"us-isof-", "csp.hci.ic.gov", "api.aws.hci.ic.gov"},
    {"", "amazonaws.com", "api.aws"},
};

std::string first_of(std::initializer_list<std::string> values) {
  for (const std::string& value : values) {
    if (!value.empty()) return value;
  }
  return {};
}

}  // namespace

bool is_region(std::string_view name) {
  return !name.empty() && name.find('.') == std::string_view::npos && percent_encoded(name) == name;
}

Endpoint::Endpoint(const Profile& profile, std::string name)
    : service(std::move(name)),
      region(first_of({first_variable({"AWS_REGION", "AWS_DEFAULT_REGION"}),
                       profile.settings["region"], "us-east-1"})),
      authorities(
          name_of(user_path({"AWS_CA_BUNDLE"}, platform::path_of(profile.settings["ca_bundle"])))),
      wants_fips(profile.is_true("AWS_USE_FIPS_ENDPOINT", "use_fips_endpoint")),
      wants_ipv6(profile.is_true("AWS_USE_DUALSTACK_ENDPOINT", "use_dualstack_endpoint") ||
                 lower_case(profile.settings[service + ".use_dualstack_endpoint"]) == "true") {
  if (!is_region(region))
    fail(ErrorCode::invalid_argument, "{} is no region. Check AWS_REGION", quote(region));
  if (profile.is_true("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "ignore_configured_endpoint_urls"))
    return;
  const bool is_s3 = service == "s3";
  custom = checked_endpoint(
      first_of({first_variable(
                    {is_s3 ? "AWS_ENDPOINT_URL_S3" : "AWS_ENDPOINT_URL_STS", "AWS_ENDPOINT_URL"}),
                profile.settings[service + ".endpoint_url"], profile.settings["endpoint_url"]}),
      is_s3 ? "S3's endpoint" : "STS's endpoint");
}

std::string Endpoint::url_in(std::string_view place) const {
  if (!custom.empty()) return custom;
  const Partition& partition = *std::ranges::find_if(
      partitions, [&](const Partition& each) { return place.starts_with(each.region_prefix); });
  const char* fips = wants_fips ? "-fips" : "";
  if (service == "s3") {
    return fmt::format("https://s3{}{}.{}.{}", fips, wants_ipv6 ? ".dualstack" : "", place,
                       partition.domain);
  }
  // GovCloud's usual host is its FIPS one.
  if (place.starts_with("us-gov-") && !wants_ipv6) fips = "";
  return fmt::format("https://{}{}.{}.{}", service, fips, place,
                     wants_ipv6 ? partition.dual_stack_domain : partition.domain);
}

}  // namespace tensorkeep::remote
