#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tensorkeep/checkpoint.hpp"
#include "tensorkeep/open_options.hpp"

namespace tensorkeep {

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

struct FormatDescription {
  std::string name;
  std::string summary;
  /// The usual ends of its files' names.
  std::vector<std::string> endings;
};

std::vector<FormatDescription> describe_formats();
std::vector<std::string> format_names();

/// Opens a file of any format, a shard index or a model's folder. It reads only the catalog, and
/// runs no code. Each file stays open while a tensor of it lives.
Model open_model(const std::filesystem::path& location, const OpenOptions& options = {});
/// One file, from anywhere.
Model open_model(const std::shared_ptr<const Source>& source, const OpenOptions& options = {});

inline Checkpoint open(const std::filesystem::path& path, const OpenOptions& options = {}) {
  return open_model(path, options).checkpoint;
}

}  // namespace tensorkeep
