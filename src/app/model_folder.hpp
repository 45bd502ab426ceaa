#pragma once

#include <filesystem>

namespace tensorkeep {

/// The file or index that a folder stands for: the one that Transformers would load, or else the
/// only one. Throws if there is none, or a choice.
std::filesystem::path find_model_in(const std::filesystem::path& folder);

}  // namespace tensorkeep
