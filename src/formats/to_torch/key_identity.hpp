#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tensorkeep::to_torch {

/// For the opcodes that `PickleWriter` wrote for one key, with no shared globals: a text that is
/// equal for keys that Python finds equal, such as 1, 1.0 and True. `serial` differs for each key.
std::string key_identity(std::string_view opcodes, std::uint64_t serial);

}  // namespace tensorkeep::to_torch
