#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "tensorkeep/transfer.hpp"

namespace tensorkeep {

struct ShardOptions {
  /// It counts tensor data. A larger tensor gets a shard of its own.
  std::uint64_t max_shard_bytes = 5'000'000'000;
  /// Whether the files are on the device when the call returns.
  bool durable = true;
  TransferOptions transfer;
  /// As in `SaveOptions`.
  bool checksum = false;
  /// The start of the files' names. Diffusers loads "diffusion_pytorch_model".
  std::string stem = "model";
};

/// Writes the Hugging Face Hub's layout into `folder`, making it if need be: `model.safetensors`
/// if one shard holds everything, or else numbered shards and `model.safetensors.index.json`.
/// Whenever it is interrupted, the folder opens as the old model or the new one, whole. Files of
/// other stems are left alone, and a folder with a split or distributed checkpoint is refused.
Stats save_sharded(const Checkpoint& checkpoint, const std::filesystem::path& folder,
                   const ShardOptions& options = {});

/// The bytes in "5GB", "1.5 GiB", "500M" or "1024". Throws for anything else, and for zero.
std::uint64_t parse_size(std::string_view text);

}  // namespace tensorkeep
