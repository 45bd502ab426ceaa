#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "tensorkeep/source.hpp"

// The encodings of numbers and strings in pickles.
namespace tensorkeep::pickle {

/// Empty unless all of `text` is a decimal number that fits.
std::optional<std::int64_t> parse_decimal(std::string_view text);
/// Little-endian two's complement, as decimal text.
std::string decimal_of(std::string_view bytes);

/// The bytes of Python 2's `repr` of a string.
std::string unescape_bytes(std::string_view quoted);
/// UTF-8 from Python's "raw-unicode-escape".
std::string unescape_text(std::string_view line);

/// The bytes that UTF-8 text stands for, one for each character. Protocols before 3 store
/// bytes so. The text is read once now, and again as the bytes are.
std::shared_ptr<const Source> latin1_bytes(std::shared_ptr<const Source> text);

}  // namespace tensorkeep::pickle
