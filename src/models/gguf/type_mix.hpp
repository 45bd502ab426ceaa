#pragma once

#include <string_view>
#include <vector>

#include "models/gguf/file_types.hpp"
#include "models/gguf/translate.hpp"

namespace tensorkeep {

/// The type that `llama-quantize` gives each tensor; null for one that it leaves as it is.
std::vector<const BlockType*> choose_types(const GgufModel& model, const FileType& type,
                                           bool has_importance);

/// `type`, or what stands in for it where rows of this many values are not whole blocks of it.
BlockId type_that_fits(BlockId type, std::uint64_t row);

/// Whether the tensor is the output head or a table of embeddings. `llama-imatrix` measures neither
/// unless it is asked to.
bool is_vocabulary_matrix(std::string_view name);

/// Whether the tensor would be useless in this type without an importance matrix. `file_type` may
/// be null.
bool needs_importance(std::string_view name, BlockId type, const FileType* file_type);

}  // namespace tensorkeep
