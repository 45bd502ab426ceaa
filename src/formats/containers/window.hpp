#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "tensorkeep/source.hpp"

namespace tensorkeep {

/// A range of another source. Throws if that is too short.
std::shared_ptr<const Source> window(std::shared_ptr<const Source> whole, Range range,
                                     std::string name);

/// What messages call a member of an archive.
std::string member_name(const Source& archive, std::string_view member);

}  // namespace tensorkeep
