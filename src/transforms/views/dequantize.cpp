#include <map>
#include <string_view>

#include "core/base/fail.hpp"
#include "tensorkeep/transform.hpp"

namespace tensorkeep {

Checkpoint dequantize(const Checkpoint& checkpoint, std::optional<DType> dtype) {
  if (checkpoint.quantization_fault) throw Error(*checkpoint.quantization_fault);
  // A weight takes the place of its first part, which holds its codes.
  std::map<std::string_view, const QuantizedWeight*> owners;
  for (const QuantizedWeight& weight : checkpoint.quantized) {
    for (const std::string& part : weight.parts) owners.emplace(part, &weight);
  }
  Checkpoint result{.metadata = checkpoint.metadata, .skipped = checkpoint.skipped};
  for (const auto& [name, tensor] : checkpoint.tensors) {
    const auto owner = owners.find(name);
    if (owner == owners.end()) {
      result.tensors.add(name, tensor);
    } else if (const QuantizedWeight& weight = *owner->second; name == weight.parts.front()) {
      const DType wanted = dtype.value_or(weight.type.dtype);
      result.tensors.add(weight.name,
                         cast(weight.decode(is_wide_float(wanted) ? wanted : DType::f32), wanted));
    }
  }
  return result;
}

}  // namespace tensorkeep
