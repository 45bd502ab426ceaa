#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "formats/containers/archive.hpp"
#include "tensorkeep/source.hpp"

namespace tensorkeep {

inline constexpr std::size_t tar_block_bytes = 512;

/// Whether `start` is a header whose checksum is right. Python asks for no magic number either.
bool is_tar(std::string_view start);

/// The members of a ustar, GNU or pax archive, as Python's tarfile sees them. Headers that Python
/// and GNU tar would take differently are refused.
std::vector<ArchiveMember> list_tar(const std::shared_ptr<const Source>& source);

}  // namespace tensorkeep
