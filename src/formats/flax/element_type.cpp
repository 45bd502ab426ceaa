#include "formats/flax/element_type.hpp"

#include "core/base/dtype_names.hpp"
#include "formats/numbers.hpp"
#include "tensorkeep/transform.hpp"

namespace tensorkeep {

ElementType::ElementType(std::string_view name) {
  const bool is_unsigned = name.starts_with('u');
  const std::string_view rest = name.substr(is_unsigned ? 1 : 0);
  if (rest == "int2" || rest == "int4") {
    dtype_ = is_unsigned ? DType::u8 : DType::i8;
    narrow_bits_ = rest.back() - '0';
  } else {
    dtype_ = dtype_called(name);
  }
}

Tensor ElementType::values_of(const Tensor& stored) const {
  if (narrow_bits_ == 0 || stored.bytes() == 0) return stored;
  // Only the lowest field of each byte counts: writers differ in what they put above it.
  const std::uint64_t count = stored.bytes();
  const Tensor fields = widened_integers(stored, narrow_bits_, {dtype_, {count, 8 / narrow_bits_}});
  return reinterpret(crop(fields, {{0, 0}, {count, 1}}), stored.type());
}

}  // namespace tensorkeep
