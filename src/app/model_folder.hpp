#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "app/place.hpp"
#include "core/safetensors/shard_names.hpp"
#include "formats/format.hpp"
#include "stores/locations/location.hpp"
#include "tensorkeep/open.hpp"

namespace tensorkeep {

/// `open_model` for callers inside the library.
Model open_model_at(const Location& location, const OpenOptions& options);
/// The same for a resolved folder, which is not taken for a pipeline.
Model open_component(const Place& folder, const OpenOptions& options);
/// A folder of an archive, or the `file` in it if that is not null.
Model open_packed(const Place& folder, const SourcePtr& file, const OpenOptions& options);
/// `builtin_plan_at` for callers inside the library.
std::string builtin_plan_for(const Location& model);
/// The same for a model that is open, so that its archive is not inflated again. Empty if the
/// model is in none.
std::optional<std::string> packed_builtin_plan(const Model& model);

/// Null unless the folder as a whole is a model, and has none of safetensors or torch beside it.
/// `wanted` is the name of a format, or empty.
const Format* format_of_folder(const Folder& folder, const Listing& listing,
                               std::string_view wanted);

/// The one file or index that a folder stands for. Throws rather than guess among several.
std::string find_model_in(const Listing& listing);
/// The same, but where there are no other weights, it may be an archive or a compressed file.
std::string find_model_or_archive_in(const Listing& listing);

/// The file or index of a variant, such as "fp16"; empty if the folder has none.
std::optional<std::string> find_variant_in(const Folder& folder, std::string_view variant);

/// The folder that `input` is, or lies in.
Location path_around(const Location& input);
inline std::shared_ptr<const Folder> folder_around(const Location& input) {
  return folder_at(path_around(input));
}

/// The files of torch's `HuggingFaceStorageWriter`, if the folder holds no other model.
std::vector<std::string> placed_pieces_in(const Listing& listing);

/// Whether Transformers' Trainer saves a file of this name beside a model.
bool is_training_state(std::string_view name);
/// The first few of them, quoted, for a message.
std::string listed_names(const std::vector<std::string>& names);

/// Whether a file is named as weights of safetensors, torch, NumPy or GGUF, or as an index of them.
bool is_weights_name(std::string_view name);
/// The same for the formats that are chosen only if none of those is there. Text is not among them.
bool is_foreign_weights_name(std::string_view name);
/// Whether a file is named as an archive, or as compressed weights.
bool is_wrapped_name(std::string_view name);

}  // namespace tensorkeep
