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

/// The steps apply in the order of these fields, from `input.dequantize` to `quantize`.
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
  /// For a folder: "fp8", "fp8-block", "mxfp4" or "nf4". For GGUF: a type, such as "Q4_K_M".
  /// Quantized inputs are dequantized first.
  std::string quantize;
  /// Globs of weights that `quantize` leaves alone.
  std::vector<std::string> keep_float;
  /// Stores checksums. An input's own are always verified, and then the output has them too.
  bool checksum = false;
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

struct QuantizedTensor {
  std::string name;
  std::string scheme;
  Shape shape;
  /// For each value, scales included.
  double bits = 0;
  /// The root mean square of the error, and that as a share of the values'. 0 in a dry run.
  double rms_error = 0;
  double relative_error = 0;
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
  std::vector<QuantizedTensor> quantized;
};

/// Writes anything that `open` takes as safetensors or, if `to` ends in ".gguf", as GGUF, in fixed
/// memory. `to` is a folder if it is one already or ends in a slash, with `max_shard_bytes` or
/// `quantize`, or if `from` is a folder or an index and `to` does not end in ".safetensors". A
/// failure leaves no output.
ConvertReport convert(const std::filesystem::path& from, const std::filesystem::path& to,
                      const ConvertOptions& options = {});

/// Sets or, for an empty optional, removes keys of a safetensors file's metadata, by replacing
/// the file atomically. Returns the new metadata.
Metadata edit_metadata(const std::filesystem::path& path,
                       const std::map<std::string, std::optional<std::string>>& changes,
                       const TransferOptions& options = {});

}  // namespace tensorkeep
