#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace tensorkeep {

/// Sets a member of a valid JSON object to the JSON text `value`, or removes it if that is empty.
/// The other members keep their text.
std::string with_member(std::string_view object, std::string_view key,
                        const std::optional<std::string>& value);

}  // namespace tensorkeep
