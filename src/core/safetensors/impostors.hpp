#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace tensorkeep {

/// For a file that failed to parse: what its first bytes show it to be, and what to do about it.
std::optional<std::string> describe_impostor(std::string_view start);
/// The same, only for a file that is sound as far as can be told, and is of no format that is read.
std::optional<std::string> describe_other_kind(std::string_view start);
/// Only what such a file is, such as "a PNG image".
std::optional<std::string_view> name_other_kind(std::string_view start);

}  // namespace tensorkeep
