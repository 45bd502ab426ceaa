#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

namespace tensorkeep {

/// Up to `most` of `names`, those most like `wanted` first, quoted and with commas between them,
/// for a message. It takes time in proportion to the names' total length.
std::string nearest_names(std::string_view wanted, std::span<const std::string_view> names,
                          std::size_t most = 3);

}  // namespace tensorkeep
