#pragma once

#include <cstdint>
#include <string_view>
#include <utility>

#include "tensorkeep/limits.hpp"

namespace tensorkeep {

/// Reads such as "rank=100".
std::pair<Limit, std::uint64_t> parse_limit(std::string_view setting);

/// Throws `limit_exceeded`, with `excess` and how to raise the limit.
[[noreturn]] void fail_limit(Limit limit, std::string_view excess);
/// Throws if `count` is past the limit.
void check_limit(Limit limit, std::uint64_t count);
/// For what comes in proportion to tensors, such as an archive's members.
void check_per_tensor(std::uint64_t count, std::uint64_t for_each_tensor, std::string_view things);

/// The most that files of `stored_bytes` may expand to.
std::uint64_t expansion_allowance(std::uint64_t stored_bytes);

}  // namespace tensorkeep
