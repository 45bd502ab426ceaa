#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tensorkeep/checkpoint.hpp"
#include "tensorkeep/model.hpp"
#include "tensorkeep/open_options.hpp"

namespace tensorkeep {

struct FormatDescription {
  std::string name;
  std::string summary;
  /// The usual ends of its files' names.
  std::vector<std::string> endings;
};

std::vector<FormatDescription> describe_formats();
std::vector<std::string> format_names();

/// Opens a file of any format, a shard index, a model's folder or a pipeline. It reads only the
/// catalog, and runs no code. Each file stays open while a tensor of it lives.
Model open_model(const std::filesystem::path& location, const OpenOptions& options = {});
/// One file, from anywhere.
Model open_model(const std::shared_ptr<const Source>& source, const OpenOptions& options = {});

inline Checkpoint open(const std::filesystem::path& path, const OpenOptions& options = {}) {
  return open_model(path, options).checkpoint;
}

}  // namespace tensorkeep
