#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "tensorkeep/checkpoint.hpp"

namespace tensorkeep {

/// What a `model.safetensors.index.json` says.
struct ShardIndex {
  /// The file that holds each tensor.
  std::map<std::string, std::string, std::less<>> weight_map;

  /// Sorted, each once.
  std::vector<std::string> shards() const;
};

/// Whether a file starts as JSON text does, and so cannot be weights.
bool looks_like_json(const Source& source);

ShardIndex read_shard_index(const Source& source);
std::string shard_index_json(const ShardIndex& index, std::uint64_t total_bytes);

/// Takes each tensor from the shard that the index names. `shards` follows `index.shards()`.
Checkpoint join_shards(const ShardIndex& index, const std::vector<Checkpoint>& shards);

}  // namespace tensorkeep
