#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorkeep/open.hpp"
#include "tensorkeep/transfer.hpp"

namespace tensorkeep {

/// Replaces each `from` in a name. A leading `^` or a trailing `$` ties it to that end.
struct Renaming {
  std::string from;
  std::string to;
};

enum class Tied : std::uint8_t {
  /// Each name gets a copy.
  keep,
  /// Only the first name is stored, and the metadata maps the others to it.
  drop,
};

/// The steps apply in the order of these fields.
struct ConvertOptions {
  OpenOptions input;
  /// Keeps the names below this one, without it.
  std::string root;
  /// Globs. With no `include`, everything is included.
  std::vector<std::string> include;
  std::vector<std::string> exclude;
  std::vector<Renaming> rename;
  Tied tied = Tied::keep;
  /// As `cast` does to a checkpoint.
  std::optional<DType> dtype;
  /// Added to the input's.
  Metadata metadata;
  /// Makes the output a folder of shards.
  std::optional<std::uint64_t> max_shard_bytes;
  /// Checks and reports, but reads no values and writes nothing.
  bool dry_run = false;
  /// Replaces an existing output.
  bool force = false;
  bool durable = true;
  TransferOptions transfer;
};

struct ConvertedTensor {
  std::string name;
  std::string input_name;
  TensorType type;
  /// Finite values that the cast found too large for the dtype.
  std::uint64_t overflowed = 0;
  /// Values that the cast turned into zero.
  std::uint64_t underflowed = 0;
};

struct ConvertReport {
  /// Of the input.
  std::string format;
  std::vector<ConvertedTensor> tensors;
  std::uint64_t bytes = 0;
  /// What the input holds and the output does not, apart from what the options deselected.
  std::vector<Skipped> skipped;
  std::uint64_t deselected = 0;
  /// The files that were copied beside the weights.
  std::vector<std::string> copied;
  /// As in `Model`.
  std::vector<std::string> unsafe_imports;
};

/// Writes anything that `open` takes as safetensors, in fixed memory. `output` is a folder if it
/// is one already or ends in a slash, with `max_shard_bytes`, or if the input is a folder or an
/// index and `output` does not end in ".safetensors". A failure leaves no output.
ConvertReport convert(const std::filesystem::path& input, const std::filesystem::path& output,
                      const ConvertOptions& options = {});

/// Sets or, for an empty optional, removes keys of a safetensors file's metadata, by replacing
/// the file atomically. Returns the new metadata.
Metadata edit_metadata(const std::filesystem::path& path,
                       const std::map<std::string, std::optional<std::string>>& changes,
                       const TransferOptions& options = {});

}  // namespace tensorkeep
