#pragma once

#include <memory>
#include <string_view>

#include "tensorkeep/source.hpp"

namespace tensorkeep::text {

/// Whether it starts with UTF-16's byte order mark.
bool is_utf16(std::string_view start);

/// The text of `file` with no byte order mark. UTF-16 becomes UTF-8, piece by piece as it is read.
std::shared_ptr<const Source> decoded(const std::shared_ptr<const Source>& file);

}  // namespace tensorkeep::text
