#pragma once

#include <functional>
#include <memory>

#include "tensorkeep/tensor.hpp"

namespace tensorkeep {

/// Bounds the memory of one model's decoded tensors: to 160 MiB, or to one that is larger.
class DecodeCache;
std::shared_ptr<DecodeCache> make_decode_cache();

/// A tensor that can only be decoded whole, such as a compressed one. `decode` gives a tensor of
/// that type over memory. It runs at the first read, and its result is kept until as many bytes
/// have been read as it has, or the cache needs the room.
Tensor decoded_tensor(TensorType type, std::shared_ptr<DecodeCache> cache,
                      std::function<Tensor()> decode);

/// The same, for a `fill` that writes the row-major, little-endian bytes.
Tensor filled_tensor(const TensorType& type, std::shared_ptr<DecodeCache> cache,
                     std::function<void(std::span<std::byte>)> fill);

}  // namespace tensorkeep
