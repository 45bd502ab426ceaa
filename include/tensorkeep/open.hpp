#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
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
  /// Such as "safetensors".
  std::string format;
  /// Those that hold tensors.
  std::vector<ModelFile> files;
};

/// Opens a file, a shard index or a model's folder, and reads only its catalog. Each file stays
/// open while a tensor of it lives.
Model open_model(const std::filesystem::path& path);
/// One file, from anywhere.
Model open_model(std::shared_ptr<const Source> source);

inline Checkpoint open(const std::filesystem::path& path) { return open_model(path).checkpoint; }

}  // namespace tensorkeep
