#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "formats/format.hpp"
#include "stores/locations/location.hpp"

namespace tensorkeep {

inline constexpr const char* distributed_index_name = ".metadata";

/// Null unless the folder as a whole is a model, and has none of safetensors or torch beside it.
/// `wanted` is the name of a format, or empty.
const Format* format_of_folder(const Folder& folder, const Listing& listing,
                               std::string_view wanted);

/// The one file or index that a folder stands for. Throws rather than guess among several.
std::string find_model_in(const Listing& listing);

/// The folder that `input` is, or lies in.
std::filesystem::path path_around(const std::filesystem::path& input);
inline std::shared_ptr<const Folder> folder_around(const std::filesystem::path& input) {
  return folder_at(path_around(input));
}

/// The files of torch's `HuggingFaceStorageWriter`, if the folder holds no other model.
std::vector<std::string> placed_pieces_in(const Listing& listing);

/// Whether a file is named as weights of safetensors, torch, NumPy or GGUF, or as an index of them.
bool is_weights_name(std::string_view name);
/// The same for the formats that are chosen only if none of those is there. Text is not among them.
bool is_foreign_weights_name(std::string_view name);

}  // namespace tensorkeep
