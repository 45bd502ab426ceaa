#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "tensorkeep/source.hpp"

namespace tensorkeep {

/// A range of another source. Throws if that is too short.
std::shared_ptr<const Source> window(std::shared_ptr<const Source> whole, Range range,
                                     std::string name);

/// Follows windows and stored members outwards: the source that has these bytes, and their offset.
std::pair<const Source*, std::uint64_t> in_outermost(const Source& source, std::uint64_t offset);

/// What messages call a member of an archive.
std::string member_name(const Source& archive, std::string_view member);

}  // namespace tensorkeep
