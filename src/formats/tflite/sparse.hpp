#pragma once

#include <cstdint>
#include <functional>

#include "formats/collector.hpp"
#include "formats/tflite/schema.hpp"

namespace tensorkeep::tflite {

/// The dense form of a tensor with these SparsityParameters, which lie in `source`. `values` is
/// asked for the stored elements, given their count.
Tensor densified(const TensorType& type, const Table& sparsity, const SourcePtr& source,
                 std::shared_ptr<DecodeCache> cache,
                 const std::function<Tensor(std::uint64_t)>& values);

}  // namespace tensorkeep::tflite
