#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tensorkeep/folder.hpp"

// The names under which Transformers, Diffusers and PEFT look for weights.
namespace tensorkeep {

inline constexpr const char* usual_stem = "model";
/// The phrase of an error about a variant that a model lacks.
inline constexpr const char* no_such_variant = "no such variant";

/// The files and indexes of a folder's main weights, or of a variant, in the order in which their
/// libraries try them.
std::vector<std::string> main_weight_names(std::string_view variant = {});

/// What a library would call the same weights in safetensors: "model" for "pytorch_model.fp16.bin".
/// Empty for a name that none looks for.
std::string stem_of(std::string_view file_name);
bool is_adapter_stem(std::string_view stem);

/// The stem that the library of the model in `subfolder` loads, going by its configs.
std::string stem_for_configs(const Folder* folder, std::string_view subfolder);

/// The subfolders that a pipeline's index, or Sentence Transformers' lists of modules, name.
std::vector<std::string> listed_subfolders(const Folder& folder);
/// Whether a folder has such an index or list.
bool lists_subfolders(const Listing& listing);

}  // namespace tensorkeep
