#pragma once

#include <optional>
#include <string>
#include <string_view>

// libcrypto's functions for this would link much of its archive.
namespace tensorkeep {

std::string to_base64(std::string_view bytes);
/// Empty if `text` is not Base64.
std::optional<std::string> from_base64(std::string_view text);

}  // namespace tensorkeep
