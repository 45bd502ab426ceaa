#pragma once

#include <bit>
#include <cstdint>
#include <functional>
#include <string>

#include "formats/collector.hpp"
#include "formats/containers/protobuf.hpp"

// How TensorFlow describes tensors. A `code` is a value of its DataType.
namespace tensorkeep::tensorflow {

inline constexpr std::uint64_t string_code = 7;

/// Adds the tensor, or lists it as skipped if its type holds no numbers.
void add_or_skip(Collector& out, const std::string& name, std::uint64_t code,
                 const std::function<Tensor()>& make);

/// From a TensorShapeProto. Throws `unsupported` for a dtype that safetensors lacks.
TensorType type_of(std::uint64_t code, const Message& shape);

/// The tensor whose bytes, as TensorFlow has them in memory, are all of `source`.
Tensor raw_tensor(std::uint64_t code, const TensorType& type, const SourcePtr& source,
                  std::endian byte_order);

/// What a TensorProto's field for that type lists, in one dimension.
Tensor listed_values(std::uint64_t code, const Message& proto,
                     const std::shared_ptr<DecodeCache>& cache);

/// A whole TensorProto.
Tensor proto_tensor(const Message& proto, const std::shared_ptr<DecodeCache>& cache);

/// A part of a partitioned variable.
struct Part {
  Box box;
  /// Where a checkpoint's table has it.
  std::string key;
};

/// From a TensorSliceProto.
Part part_of(const std::string& name, const Shape& whole, const Message& slice);

}  // namespace tensorkeep::tensorflow
