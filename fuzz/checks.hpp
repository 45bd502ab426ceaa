#pragma once

#include <functional>
#include <string_view>

#include "tensorkeep/checkpoint.hpp"

// What must hold for any input, besides what the sanitizers check.
namespace tensorkeep::fuzz {

/// Larger tensors are refused or passed over, so that no input takes long.
inline constexpr std::uint64_t max_bytes = std::uint64_t{4} << 20U;

void require(bool holds, std::string_view what);

/// False if `work` throws an `Error`, whose message must be fit for a terminal. Any other exception
/// is a finding.
bool attempt(const std::function<void()>& work);

/// Reads each tensor and decodes each quantized weight. A part of one must equal that part of the
/// whole.
void read_all(const Checkpoint& checkpoint);

}  // namespace tensorkeep::fuzz
