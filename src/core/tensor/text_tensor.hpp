#pragma once

#include <string>
#include <utility>

#include "tensorkeep/tensor.hpp"

namespace tensorkeep {

/// The bytes of `text`, in one dimension.
inline Tensor text_tensor(std::string text, DType dtype = DType::u8) {
  const std::uint64_t count = text.size() * 8 / dtype_bits(dtype);
  return memory_tensor({dtype, {count}}, Bytes::of(std::move(text)));
}

}  // namespace tensorkeep
