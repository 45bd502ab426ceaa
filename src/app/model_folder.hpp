#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "io/folder.hpp"

namespace tensorkeep {

inline constexpr const char* distributed_index_name = ".metadata";

/// The one file or index that a folder stands for. Throws rather than guess among several.
std::filesystem::path find_model_in(const std::filesystem::path& folder);

/// The folder that `input` is, or lies in.
std::filesystem::path path_around(const std::filesystem::path& input);
inline std::shared_ptr<const Folder> folder_around(const std::filesystem::path& input) {
  return local_folder(path_around(input));
}

/// The files of torch's `HuggingFaceStorageWriter`, if the folder holds no other model.
std::vector<std::string> placed_pieces_in(const std::filesystem::path& folder);

/// Whether a file is named as weights of a format that can be read, or as an index of them.
bool is_weights_name(std::string_view name);

}  // namespace tensorkeep
