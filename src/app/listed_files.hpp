#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tensorkeep/open.hpp"

// Models whose files the caller lists, in the place of an index.
namespace tensorkeep {

/// A path or a URL, or else a source.
struct ListedFile {
  std::filesystem::path location;
  std::shared_ptr<const Source> source;
};

struct NamedModel {
  Model model;
  /// What messages call it.
  std::string name;
};

/// Recognises the quantized weights as `open_model` does, with the config beside the file at
/// `location`, which may be empty.
Model with_schemes_beside(Model model, const std::filesystem::path& location,
                          const std::string& name);

/// One file is opened as by `open_model`. Several must be shards with no name in common.
NamedModel open_as_one(std::span<const ListedFile> files, const OpenOptions& options);
/// Joins each run of shards that have no name in common. Anything else is a model by itself.
std::vector<NamedModel> open_in_runs(std::span<const ListedFile> files, const OpenOptions& options);

}  // namespace tensorkeep
