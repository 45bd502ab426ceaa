#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace tensorkeep::code {

/// The number that the first `digits` letters of `text` are. Empty if there are fewer hex digits.
std::optional<std::uint32_t> leading_hex(std::string_view text, std::size_t digits);
/// Half of a surrogate pair is written as any other character, as Python can hold one.
void append_utf8(std::string& out, std::uint32_t character);
/// As Python's `b64decode` without `validate`, which passes over all other characters.
std::string lenient_base64(std::string_view text);

}  // namespace tensorkeep::code
