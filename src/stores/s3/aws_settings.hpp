#pragma once

#include <string>

#include "stores/http/exchange.hpp"

namespace tensorkeep::remote {

struct AwsSettings {
  /// With no key, requests are anonymous.
  Credentials credentials;
  /// Empty for AWS itself.
  std::string endpoint;
  bool wants_virtual_hosts = false;
};

/// From the variables, and then from the profile in the shared files, as AWS's tools read them.
AwsSettings read_aws_settings();

bool is_region(std::string_view name);

}  // namespace tensorkeep::remote
