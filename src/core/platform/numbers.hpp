#pragma once

#include <charconv>
#include <string_view>

namespace tensorkeep::platform {

/// `std::from_chars`, which macOS has for floats only from version 26 on.
std::from_chars_result parse_double(std::string_view text, double& value);

}  // namespace tensorkeep::platform
