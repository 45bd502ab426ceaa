#pragma once

#include <cmath>
#include <vector>

#include "tensorkeep/convert.hpp"
#include "transforms/blocks/encoded_tensor.hpp"

namespace tensorkeep {

inline std::vector<QuantizedTensor> report_on(const std::vector<EncodedWeight>& weights) {
  std::vector<QuantizedTensor> report;
  report.reserve(weights.size());
  for (const EncodedWeight& weight : weights) {
    const Loss loss = weight.tally->total();
    const auto root_of = [&](double total) {
      return total > 0 ? std::sqrt(loss.squared_error / total) : 0;
    };
    report.push_back(
        {weight.name, weight.scheme, weight.shape,
         8 * static_cast<double>(weight.bytes) / static_cast<double>(element_count(weight.shape)),
         root_of(static_cast<double>(loss.count)), root_of(loss.squared_values)});
  }
  return report;
}

}  // namespace tensorkeep
