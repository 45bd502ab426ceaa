#pragma once

#include <optional>
#include <string>

#include "stores/aws/keys.hpp"
#include "stores/aws/profile.hpp"

// Keys that the machine's surroundings hand out.
namespace tensorkeep::remote {

/// Of ECS, SageMaker and EKS's Pod Identity. Nothing if the variables name no such role.
std::optional<KeySource> container_role();
/// Of EC2. It gives no keys where the look-up is off, or finds nothing.
KeySource instance_role(const Profile& profile);

// Where those two ask. These make no request.
std::string container_role_url();
std::string instance_metadata_url(const Profile& profile);

}  // namespace tensorkeep::remote
