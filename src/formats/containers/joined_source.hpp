#pragma once

#include <memory>
#include <vector>

#include "tensorkeep/source.hpp"

namespace tensorkeep {

/// The parts end to end, under the name of the first, which must exist.
std::shared_ptr<const Source> joined_source(std::vector<std::shared_ptr<const Source>> parts);

}  // namespace tensorkeep
