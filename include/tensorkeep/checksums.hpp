#pragma once

#include <cstdint>
#include <optional>

#include "tensorkeep/checkpoint.hpp"

// docs/checksums.md describes what is stored, and what it does and does not prove.
namespace tensorkeep {

/// Wherever metadata with this key is written, its value is computed afresh from what is written.
inline constexpr const char* checksums_key = "tensorkeep.checksums.v1";

/// Makes `metadata` ask for checksums.
void request_checksums(std::optional<Metadata>& metadata);
/// True for checksums of any version.
bool has_checksums(const std::optional<Metadata>& metadata);

}  // namespace tensorkeep
