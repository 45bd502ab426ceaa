#pragma once

#include <string>
#include <vector>

#include "cli/json.hpp"
#include "tensorkeep/measure.hpp"

// What `inspect --stats` adds.
namespace tensorkeep::cli {

std::string statistics_section(const TensorMap& tensors,
                               const std::vector<ValueStatistics>& values);
json::Value statistics_json(const ValueStatistics& values);

}  // namespace tensorkeep::cli
