#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tensorkeep/checkpoint.hpp"

namespace tensorkeep {

struct ModelFile {
  std::string name;
  std::uint64_t bytes = 0;
};

/// A checkpoint, and what it was read from.
struct Model {
  Checkpoint checkpoint;
  /// One of `format_names`.
  std::string format;
  /// Those that hold tensors.
  std::vector<ModelFile> files;
  /// What unpickling would import that is not known to be harmless. None of it was imported.
  std::vector<std::string> unsafe_imports;
};

struct OpenOptions {
  /// One of `format_names`. If empty, the content decides.
  std::string format;
  /// Lists tensors that cannot be read, such as sparse ones, in `skipped` instead of throwing.
  bool skip_unsupported = false;
  /// The most that the tensors of one file may add up to, which views and compression can make
  /// more than the file. By default, 64 times the file's size and 1 GiB more.
  std::optional<std::uint64_t> max_bytes;
  /// Turn it off to read only parts of a file.
  bool read_ahead = true;
  /// Gives float weights in the place of quantized ones and their scales.
  bool dequantize = false;
};

std::vector<std::string> format_names();

/// Opens a file of any format, a shard index or a model's folder. It reads only the catalog, and
/// runs no code. Each file stays open while a tensor of it lives.
Model open_model(const std::filesystem::path& path, const OpenOptions& options = {});
/// One file, from anywhere.
Model open_model(const std::shared_ptr<const Source>& source, const OpenOptions& options = {});

inline Checkpoint open(const std::filesystem::path& path, const OpenOptions& options = {}) {
  return open_model(path, options).checkpoint;
}

}  // namespace tensorkeep
