#pragma once

#include "stores/aws/keys.hpp"

// The keys that this process holds. One thread renews them while the others go on with the old
// ones.
namespace tensorkeep::remote {

/// They are fetched at the first call, and again some time before they expire.
AwsKeys current_keys(const KeySource& source);

/// For when a server has refused keys that seemed good. Whether there are others now.
bool replace_refused_keys(const KeySource& source, const Credentials& refused);

}  // namespace tensorkeep::remote
