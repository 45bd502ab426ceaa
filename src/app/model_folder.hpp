#pragma once

#include <filesystem>
#include <string_view>

namespace tensorkeep {

/// The one file or index that a folder stands for. Throws rather than guess among several.
std::filesystem::path find_model_in(const std::filesystem::path& folder);

/// Whether a file is named as weights of a format that can be read, or as an index of them.
bool is_weights_name(std::string_view name);

}  // namespace tensorkeep
