#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "transforms/blocks/block_types.hpp"

namespace tensorkeep {

/// A mix of tensor types, such as Q4_K_M.
struct FileType {
  std::string_view name;
  /// llama.cpp's, for `general.file_type`.
  std::uint32_t number;
  /// That of most matrices.
  BlockId base;
};

std::span<const FileType> file_types();
/// In any case; null if there is none.
const FileType* find_file_type(std::string_view name);

/// F32, F16 or BF16. Throws for any other dtype.
const FileType& float_file_type(DType dtype);
/// Null if GGUF has none.
const BlockType* plain_block_type(DType dtype);

}  // namespace tensorkeep
