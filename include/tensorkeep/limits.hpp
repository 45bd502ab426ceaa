#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

// What a file may ask of a reader. docs/limits.md describes each limit.
namespace tensorkeep {

enum class Limit : std::uint8_t {
  header_bytes,
  tensors,
  rank,
  nesting,
  pickle_steps,
  expansion,
  line_bytes,
  window_bytes,
};

/// As the enumerators are named, and in their order.
std::vector<std::string_view> limit_names();
/// Throws `invalid_argument` if there is none.
Limit limit_named(std::string_view name);

/// The value that was set here or in `TENSORKEEP_LIMITS`, or else the default.
std::uint64_t get_limit(Limit limit);
/// For every later call of the process. 0 restores what it started with.
void set_limit(Limit limit, std::uint64_t value);

}  // namespace tensorkeep
