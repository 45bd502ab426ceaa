#pragma once

#include "formats/containers/flatbuffer.hpp"

// The slots of TensorFlow Lite's schema.fbs that lead to weights.
namespace tensorkeep::tflite {

using flatbuffer::Slot;
using flatbuffer::Table;
using flatbuffer::Tables;

enum class Details : std::uint8_t { none = 0, blockwise = 2, multi_axis = 3 };

// clang-format off
struct ModelSlot {
  static constexpr Slot version = 0, operator_codes = 1, subgraphs = 2, description = 3,
                        buffers = 4, metadata = 6, external_groups = 8, external_buffers = 9;
};
struct SubgraphSlot { static constexpr Slot tensors = 0, operators = 3; };
struct TensorSlot {
  static constexpr Slot shape = 0, type = 1, buffer = 2, name = 3, quantization = 4, sparsity = 6,
                        external_buffer = 10;
};
struct BufferSlot { static constexpr Slot data = 0, offset = 1, size = 2; };
struct ExternalSlot { static constexpr Slot id = 0, group = 1, offset = 2, length = 3, packing = 4; };
struct GroupSlot { static constexpr Slot name = 0; };
struct MetadataSlot { static constexpr Slot name = 0; };
struct OperatorCodeSlot { static constexpr Slot custom_code = 1; };
struct OperatorSlot {
  static constexpr Slot code = 0, inputs = 1, options_type = 3, options = 4, custom_options = 5,
                        large_options_size = 10;
};
struct FullyConnectedSlot { static constexpr Slot weights_format = 1; };
struct QuantizationSlot {
  static constexpr Slot scale = 2, zero_point = 3, details_type = 4, details = 5, axis = 6;
};
/// The slots of BlockwiseQuantization, whose list is a block's shape, and of MultiAxisQuantization, whose
/// list has the axes.
struct DetailsSlot { static constexpr Slot scales = 0, zero_points = 1, block_size = 2, list = 3; };
struct SparsitySlot { static constexpr Slot traversal_order = 0, block_map = 1, levels = 2; };
struct LevelSlot { static constexpr Slot format = 0, dense_size = 1, segments = 2, indices = 4; };
// clang-format on

}  // namespace tensorkeep::tflite
