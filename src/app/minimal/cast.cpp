// Takes the place of models/steps/cast.cpp in a build that knows no quantization schemes.
#include "core/base/fail.hpp"
#include "models/derive/stale_keys.hpp"
#include "models/schemes/scales.hpp"
#include "tensorkeep/transform.hpp"
#include "transforms/views/cast_losses.hpp"

namespace tensorkeep {

Checkpoint cast(const Checkpoint& checkpoint, DType dtype, const Selector& selector) {
  check_castable(dtype);
  Checkpoint result = checkpoint;
  result.tensors = {};
  bool is_changed = false;
  for (const NamedTensor& entry : checkpoint.tensors) {
    with_tensor(entry.name, [&] {
      const bool changes = selector(entry) && entry.tensor.dtype() != dtype;
      result.tensors.add(entry.name, changes ? cast(entry.tensor, dtype) : entry.tensor);
      is_changed |= changes;
    });
  }
  if (is_changed) remove_stale_keys(result, true);
  return result;
}

Checkpoint cast(const Checkpoint& checkpoint, DType dtype) {
  for (const auto& [name, tensor] : checkpoint.tensors) {
    // The codes may be in another shard than their scales.
    const bool is_scale = name.ends_with("scale_inv") ||
                          Words("weight_scale input_scale .scales absmax").has_part_of(name);
    if (!quant::may_be_codes(tensor.dtype()) && !is_scale) continue;
    throw Error(ErrorCode::unsupported,
                "this tensor may be part of a quantized weight, and tensorkeep's core cannot tell "
                "which floats are "
                "scales, which a cast must keep. Cast with a selector or one tensor at a time, "
                "or link tensorkeep::tensorkeep")
        .in_tensor(name);
  }
  return cast(checkpoint, dtype,
              [](const NamedTensor& entry) { return is_wide_float(entry.tensor.dtype()); });
}

}  // namespace tensorkeep
