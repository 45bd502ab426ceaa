#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorkeep/open.hpp"
#include "tensorkeep/report.hpp"
#include "tensorkeep/steps.hpp"
#include "tensorkeep/transfer.hpp"

namespace tensorkeep {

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
  /// For a folder: a scheme, such as "fp8". For GGUF: a type, such as "Q4_K_M".
  /// Quantized inputs are dequantized first.
  std::string quantize;
  /// Globs of weights that `quantize` leaves alone.
  std::vector<std::string> keep_float;
  /// Stores checksums. An input's own are always verified, and then the output has them too.
  bool checksum = false;
  /// Applies with `dtype`, and overrides it and `quantize`.
  std::vector<DTypeRule> dtype_for = {};
  /// As in `QuantizeOptions`.
  std::vector<std::string> quantize_only = {};
  std::string imatrix = {};
  /// "transformers" applies `from_gguf` before every other step. "torch" applies `to_torch_layout`
  /// after dequantizing, and before the other steps.
  std::string layout = {};
  /// For an adapter that is written as GGUF: the path or URL of the model that it was trained on.
  /// Only its config is read.
  std::string base = {};
  /// Writes a pickle's whole nested state as a saved state, and not only its tensors.
  bool keep_structure = false;
  /// Writes a pickle that `torch.load` reads with `weights_only=True`.
  bool to_torch = false;
  /// With `to_torch`: keeps objects whose classes torch loads only after `add_safe_globals`.
  bool keep_classes = false;
};

using ConvertReport = Report;

/// Opens anything that `open` takes, applies the steps that the options ask for, and saves the
/// result as `save_model` does, in fixed memory.
ConvertReport convert(const std::filesystem::path& from, const std::filesystem::path& to,
                      const ConvertOptions& options = {});

/// As `convert`, for what `merge_models` makes of the inputs. Each is opened, selected from and
/// renamed by the options. Adapters are applied to the result.
ConvertReport merge(const std::vector<std::filesystem::path>& from, const std::filesystem::path& to,
                    const MergeOptions& merging = {}, const ConvertOptions& options = {});

/// Sets or, for an empty optional, removes keys of a safetensors file's metadata, by replacing
/// the file atomically. Returns the new metadata.
Metadata edit_metadata(const std::filesystem::path& path,
                       const std::map<std::string, std::optional<std::string>>& changes,
                       const TransferOptions& options = {});

}  // namespace tensorkeep
