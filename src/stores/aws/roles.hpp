#pragma once

#include <string>

#include "stores/aws/endpoints.hpp"
#include "stores/aws/keys.hpp"

// Keys from AWS's Security Token Service.
namespace tensorkeep::remote {

/// All but the ARN may be empty.
struct Role {
  std::string arn;
  std::string session_name;
  std::string external_id;
  std::string duration_seconds;
};

KeySource assumed_role(const Endpoint& sts, const Role& role, const KeySource& caller);
/// The token is read at each renewal, since Kubernetes replaces it.
KeySource web_identity_role(const Endpoint& sts, const Role& role, const std::string& token_file);

}  // namespace tensorkeep::remote
