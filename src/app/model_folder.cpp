#include "app/model_folder.hpp"

#include <algorithm>
#include <string>
#include <vector>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "io/output_folder.hpp"
#include "safetensors/shard_names.hpp"

namespace tensorkeep {
namespace {

bool is_index(std::string_view name) {
  return is_index_name(name) && name.find(".safetensors.index.") != std::string_view::npos;
}

std::string listed(const std::vector<std::string>& names) {
  constexpr std::size_t shown = 8;
  std::string text;
  for (std::size_t at = 0; at < std::min(names.size(), shown); ++at) {
    text += (at > 0 ? ", " : "") + quote(names[at]);
  }
  return text + (names.size() > shown ? ", ..." : "");
}

std::string choose(const std::vector<std::string>& names) {
  for (const char* standard : {single_file_name, index_file_name}) {
    if (std::ranges::binary_search(names, standard)) return standard;
  }
  std::vector<std::string> candidates;
  std::vector<std::string> shards;
  for (const std::string& name : names) {
    if (name.starts_with('.')) continue;  // such as the "._" files of macOS
    if (is_index(name)) candidates.push_back(name);
    if (name.ends_with(".safetensors")) (shard_stem(name) ? shards : candidates).push_back(name);
  }
  if (!shards.empty() && std::ranges::none_of(candidates, is_index)) {
    fail(ErrorCode::not_found, "the folder has shards, such as {}, but no index. Get its {}",
         quote(shards.front()), index_file_name);
  }
  if (candidates.empty()) {
    fail(ErrorCode::not_found, "the folder holds no weights. Name a model's file or folder");
  }
  if (candidates.size() > 1) {
    fail(ErrorCode::invalid_argument, "the folder holds several models: {}. Name one of them",
         listed(candidates));
  }
  return candidates.front();
}

}  // namespace

std::filesystem::path find_model_in(const std::filesystem::path& folder) {
  return folder / with_file(folder.native(), [&] { return choose(list_folder(folder)); });
}

}  // namespace tensorkeep
