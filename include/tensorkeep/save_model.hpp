#pragma once

#include <concepts>
#include <cstdint>
#include <optional>

#include "tensorkeep/location.hpp"
#include "tensorkeep/model.hpp"
#include "tensorkeep/transfer.hpp"

namespace tensorkeep {

struct SaveModelOptions {
  /// Added to the model's.
  Metadata metadata;
  /// Makes the output a folder of shards, or a GGUF in several files.
  std::optional<std::uint64_t> max_shard_bytes;
  /// Stores checksums, as is done anyway if the input had them and was opened to verify them.
  bool checksum = false;
  /// Checks and reports, but reads no values and writes nothing.
  bool dry_run = false;
  /// Replaces an existing output.
  bool force = false;
  bool durable = true;
  TransferOptions transfer;
};

/// Writes safetensors or, if `to` ends in ".gguf", GGUF. `to` is a folder, which gets the model's
/// other files too, if it is one already or ends in a slash. Unless it ends in ".safetensors", it
/// is also one with `max_shard_bytes`, after `quantize`, or if the model was opened from a folder
/// or an index. Every file is written before any is given its name, so a failure leaves no output.
Report save_model(const Model& model, const Location& to, const SaveModelOptions& options = {});

/// A template, so that a braced argument still means a checkpoint.
template <std::same_as<Model> AModel>
Report save(const AModel& model, const Location& to, const SaveModelOptions& options = {}) {
  return save_model(model, to, options);
}

}  // namespace tensorkeep
