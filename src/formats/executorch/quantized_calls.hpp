#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "formats/executorch/storage.hpp"

namespace tensorkeep::executorch {

/// For each call of a quantized operator in a method: its arguments, as places among the values.
std::vector<std::vector<std::int32_t>> quantized_calls(const Table& method);

/// Lists the scales among the arguments of one such call. `names` has that of each argument that is
/// a constant, and is empty for the others.
void add_scales(const std::vector<std::string>& names, Collector& out);

}  // namespace tensorkeep::executorch
