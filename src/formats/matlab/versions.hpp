#pragma once

#include <bit>
#include <cstdint>

#include "formats/format.hpp"

namespace tensorkeep::matlab {

/// Versions from 5 on start with a header of this size.
inline constexpr std::uint64_t header_bytes = 128;

bool is_version4(const Probe& file);
void import_version4(const SourcePtr& source, Collector& out);
/// Also versions 6 and 7.
void import_version5(const SourcePtr& source, std::endian byte_order, Collector& out);
void import_version73(const SourcePtr& source, Collector& out);

}  // namespace tensorkeep::matlab
