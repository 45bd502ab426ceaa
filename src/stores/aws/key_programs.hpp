#pragma once

#include "stores/aws/keys.hpp"
#include "stores/aws/profile.hpp"

// Keys from a program that the user's own profile names.
namespace tensorkeep::remote {

KeySource credential_process(const Profile& profile);

/// For what only AWS's CLI can do: single sign-on, `aws login` and MFA. `remedy` says what to do if
/// it fails.
KeySource aws_program(const Profile& profile, const std::string& remedy);

}  // namespace tensorkeep::remote
