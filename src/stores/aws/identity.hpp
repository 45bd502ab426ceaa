#pragma once

#include <string>

#include "stores/aws/keys.hpp"
#include "stores/aws/profile.hpp"

namespace tensorkeep::remote {

/// The first source of keys that is set up, in botocore's order. It asks no server and runs no
/// program. Only the last in the order, the instance's role, may turn out to have no keys.
KeySource choose_key_source(const Profile& profile);

/// For a message, when `chosen` had no keys.
std::string places_searched(const Profile& profile, const KeySource& chosen);

}  // namespace tensorkeep::remote
