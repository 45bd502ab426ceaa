#pragma once

#include <string>
#include <vector>

#include "tensorkeep/measure.hpp"

// What `inspect --stats` adds.
namespace tensorkeep::cli {

std::string statistics_section(const TensorMap& tensors,
                               const std::vector<ValueStatistics>& values);
std::string statistics_json(const ValueStatistics& values);

}  // namespace tensorkeep::cli
