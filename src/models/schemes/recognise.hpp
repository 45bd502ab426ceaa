#pragma once

#include <optional>

#include "core/io/folder.hpp"
#include "tensorkeep/checkpoint.hpp"

namespace tensorkeep {

/// Fills in `quantized` and `quantization_fault`, from the tensors and from the config in `folder`,
/// which may be null. A checkpoint of wide floats costs no read.
void recognise_quantized(Checkpoint& checkpoint, const Folder* folder);

namespace quant {

struct Settings;

/// The weight whose codes `entry` holds; empty if it holds none.
std::optional<QuantizedWeight> recognise_weight(const Settings& settings, const TensorMap& tensors,
                                                const NamedTensor& entry);

}  // namespace quant
}  // namespace tensorkeep
