#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

// The file names of the Hugging Face Hub's layout.
namespace tensorkeep {

inline constexpr const char* single_file_name = "model.safetensors";
inline constexpr const char* index_file_name = "model.safetensors.index.json";

/// The lists of the files of a model in pieces: ours, and that of torch's distributed checkpoints.
inline constexpr const char* manifest_name = "tensorkeep.pieces.json";
inline constexpr const char* distributed_index_name = ".metadata";

/// The first two names for another stem than "model".
inline std::string single_file_name_for(std::string_view stem) {
  return std::string(stem) + ".safetensors";
}
inline std::string index_file_name_for(std::string_view stem) {
  return std::string(stem) + ".safetensors.index.json";
}

/// Variants put their name in the middle: "model.safetensors.index.fp16.json".
inline bool is_index_name(std::string_view name) {
  return name.ends_with(".json") && name.find(".index.") != std::string_view::npos;
}

/// "model-00001-of-00003.safetensors" for the stem "model" and the `position` 0.
std::string shard_name(std::string_view stem, std::size_t position, std::size_t count);
/// The stem of such a name, with any extension; empty for any other name.
std::optional<std::string_view> shard_stem(std::string_view name);

}  // namespace tensorkeep
