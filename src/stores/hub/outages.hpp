#pragma once

#include <string>

#include "stores/hub/hub_service.hpp"

// A repository that the Hub has failed to serve is not asked for again for some seconds. So one
// call waits for the Hub once, and does not take half a model from each of the Hub and the cache.
namespace tensorkeep::remote {

/// Whether the Hub is down, or refuses the user, as opposed to lacking the thing.
bool is_outage(const Error& error);

/// For a request that the cache can stand in for: a few quick attempts, and no long wait.
Reply send_optional(const HubService& hub, const std::string& target);

/// Why the repository is not asked for at present; empty if it is.
std::string present_outage(const HubService& hub);

}  // namespace tensorkeep::remote
