#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace tensorkeep {

/// For a file that failed to parse: what its first bytes show it to be, and what to do about it.
std::optional<std::string> describe_impostor(std::string_view start);

}  // namespace tensorkeep
