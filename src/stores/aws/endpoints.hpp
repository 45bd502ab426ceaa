#pragma once

#include <string>
#include <string_view>

#include "stores/aws/profile.hpp"

namespace tensorkeep::remote {

/// Where one of AWS's services is. Every URL here is without a slash at its end.
struct Endpoint {
  /// `name` is "s3" or "sts".
  Endpoint(const Profile& profile, std::string name);

  /// `custom` if there is one, and otherwise AWS's own host in that region's partition.
  std::string url_in(std::string_view place) const;

  std::string service;
  std::string region;
  /// Empty unless the user has named a server.
  std::string custom;
  /// A file of the certificates to trust; empty for the usual ones.
  std::string authorities;
  bool wants_fips = false;
  bool wants_ipv6 = false;
};

/// Whether it can be part of a host's name.
bool is_region(std::string_view name);

}  // namespace tensorkeep::remote
