#include "formats/ggml/tensors.hpp"

#include "core/base/arithmetic.hpp"
#include "core/base/runs.hpp"
#include "core/base/text.hpp"
#include "tensorkeep/transform.hpp"
#include "transforms/blocks/block_tensor.hpp"

namespace tensorkeep::ggml {

void add_tensor(Collector& out, const std::string& name, const Shape& shape, const BlockType& type,
                const SourcePtr& source, std::uint64_t offset, std::endian byte_order) {
  std::uint64_t size = 0;
  std::optional<Tensor> blocks;
  const NamedTensor* added = out.add(name, [&] {
    size = type.size_of(shape);
    if (size > 0 && !fits(offset, size, source->size())) {
      fail_damaged("it is cut off: its {} bytes at offset {} pass the file's end at {}",
                   with_commas(size), with_commas(offset), with_commas(source->size()));
    }
    if (size == 0) return memory_tensor({type.dtype.value_or(DType::f32), shape}, {});
    if (type.dtype) {
      return strided_tensor({*type.dtype, shape},
                            {source, offset, dense_strides(shape, type.bytes), byte_order});
    }
    if (!type.can_decode)
      fail(ErrorCode::unsupported, "{} blocks cannot be decoded. Get the model in another type",
           type.name);
    blocks = stored_tensor({DType::u8, {size}}, source, offset);
    if (byte_order != std::endian::little) blocks = swapped_blocks(*blocks, type);
    return decoded_blocks(*blocks, type, shape);
  });
  if (added == nullptr || type.dtype) return;
  out.checkpoint().quantized.push_back(
      {added->name,
       std::string(type.name),
       added->tensor.type(),
       [values = added->tensor](DType dtype) { return cast(values, dtype); },
       {added->name},
       size,
       nullptr,
       blocks});
}

}  // namespace tensorkeep::ggml
