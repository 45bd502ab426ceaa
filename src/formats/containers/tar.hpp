#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "tensorkeep/source.hpp"

namespace tensorkeep {

inline constexpr std::size_t tar_block_bytes = 512;

/// Whether `start` is a header whose checksum is right, which is all that Python asks.
bool is_tar(std::string_view start);

/// The regular files of a tar archive, by name. Anything that could rename one is refused.
std::map<std::string, std::shared_ptr<const Source>> read_tar(
    const std::shared_ptr<const Source>& source);

}  // namespace tensorkeep
