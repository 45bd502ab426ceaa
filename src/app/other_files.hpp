#pragma once

#include <string>
#include <vector>

#include "tensorkeep/model.hpp"

namespace tensorkeep {

/// The files of a model's folder that are not its weights: its config, its tokenizer and so on.
struct OtherFiles {
  /// Those to copy, by their paths in the folder.
  std::vector<std::string> names;
  /// Subfolders with weights of their own, such as a dense layer of Sentence Transformers.
  std::vector<std::string> modules;
  /// What is not copied, and why.
  std::vector<Skipped> skipped;
};

/// Whether the config in the model's folder describes the model. One that lies beside a file with a
/// name of its own may be another's.
bool owns_config(const Model& model);

/// Whether `there` has the same file as `own`. One of more than 64 MiB counts as different.
bool has_same_bytes(const Folder& own, const Folder& there, const std::string& name);

/// All of them if the model was opened as a folder or was quantized, and otherwise only its
/// configs.
OtherFiles other_files_of(const Model& model);
/// Only `OtherFiles::modules`. It costs nothing for a folder that lists no subfolders.
std::vector<std::string> modules_of(const Model& model);
/// Opens one of those. For a merged model, it merges that module of each input.
Model open_module(const Model& model, const std::string& path, const OpenOptions& options);

}  // namespace tensorkeep
