#pragma once

#include <bit>
#include <string>

#include "formats/format.hpp"
#include "transforms/blocks/block_types.hpp"

namespace tensorkeep::ggml {

/// Adds the tensor at `offset`. One of blocks gives F32, and is listed as quantized.
void add_tensor(Collector& out, const std::string& name, const Shape& shape, const BlockType& type,
                const SourcePtr& source, std::uint64_t offset,
                std::endian byte_order = std::endian::little);

}  // namespace tensorkeep::ggml
