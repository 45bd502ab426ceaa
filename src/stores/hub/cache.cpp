#include "stores/hub/cache.hpp"

#include <algorithm>
#include <array>

#include "core/base/fail.hpp"
#include "core/io/file_names.hpp"
#include "core/io/folder.hpp"
#include "core/json/document.hpp"
#include "core/platform/paths.hpp"
#include "stores/http/user_files.hpp"

namespace tensorkeep::remote {
namespace {

std::filesystem::path cache_of(const HubAddress& address) {
  return user_path({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, hub_home() / "hub") /
         platform::path_of(fmt::format("{}--{}--{}", address.kind, address.owner, address.name));
}

bool has_entry(const std::filesystem::path& folder, const std::string& name,
               platform::FileKind kind) {
  if (platform::has_windows_names && is_special_on_windows(name)) return false;
  return platform::is_kind(folder / platform::path_of(name), kind);
}

std::optional<std::set<std::string>> read_tree(const std::filesystem::path& file) {
  try {
    const JsonDocument json(text_if_there(file), "the tree", ErrorCode::corrupt);
    if (json.count_or(json.root(), "format_version", 0) != 1) return std::nullopt;
    std::set<std::string> paths;
    for (const auto entry : json.object(json.field(json.root(), "files"), "files"))
      paths.emplace(entry.key);
    return paths;
  } catch (const Error&) {
    return std::nullopt;  // it only saves requests
  }
}

}  // namespace

std::filesystem::path hub_home() {
  return user_path({"HF_HOME"}, user_path({"XDG_CACHE_HOME"}, "~/.cache") / "huggingface");
}

bool is_weights_name(std::string_view name) {
  constexpr auto endings = std::to_array<std::string_view>(
      {".safetensors", ".bin", ".gguf", ".pt", ".pth", ".ckpt", ".onnx", ".h5", ".keras",
       ".msgpack", ".npz", ".nemo", ".tflite", ".pdparams"});
  return std::ranges::any_of(endings, [&](std::string_view each) { return name.ends_with(each); });
}

std::string cached_commit(const HubAddress& address) {
  std::string commit =
      text_if_there(cache_of(address) / "refs" / platform::path_of(address.revision));
  return is_commit(commit) ? commit : "";
}

std::filesystem::path CachedCommit::folder_of(const HubAddress& address) {
  return cache_of(address) / "snapshots" / platform::path_of(address.revision);
}

CachedCommit::CachedCommit(const HubAddress& address)
    : snapshot_(folder_of(address)),
      absences_(cache_of(address) / ".no_exist" / platform::path_of(address.revision)),
      tree_(
          read_tree(cache_of(address) / "trees" / platform::path_of(address.revision + ".json"))) {}

bool CachedCommit::can_stand_in_for(const std::string& path) const {
  if (has(path)) return true;
  if (is_weights_name(path)) return false;
  std::string folder = path.empty() || path.ends_with('/') ? path : path + "/";
  if (has_folder(folder) && has_all_in(folder)) return true;
  constexpr auto main_weights = std::to_array<const char*>(
      {"model.safetensors", "model.safetensors.index.json", "pytorch_model.bin",
       "pytorch_model.bin.index.json", "diffusion_pytorch_model.safetensors",
       "diffusion_pytorch_model.safetensors.index.json", "diffusion_pytorch_model.bin",
       "adapter_model.safetensors", "adapter_model.bin", "model_index.json"});
  const auto has_model_in = [&](const std::string& place) {
    return std::ranges::any_of(main_weights, [&](const char* name) { return has(place + name); });
  };
  if (has_model_in(folder)) return true;
  if (has_weights_in(folder)) return false;
  // A folder without weights, such as a tokenizer's, belongs to the model around it.
  while (!folder.empty()) {
    folder.pop_back();
    folder.resize(folder.rfind('/') + 1);
    if (has_model_in(folder)) return true;
  }
  return false;
}

bool CachedCommit::has_weights_in(const std::string& folder) const {
  return std::ranges::any_of(local_folder(snapshot_)->list(folder), is_weights_name,
                             &FolderEntry::name);
}

bool CachedCommit::has_folder(const std::string& path) const {
  return has_entry(snapshot_, path, platform::FileKind::folder);
}

bool CachedCommit::has(const std::string& path) const {
  return has_entry(snapshot_, path, platform::FileKind::regular);
}

bool CachedCommit::knows_absent(const std::string& path) const {
  return tree_ ? !tree_->contains(path) : has_entry(absences_, path, platform::FileKind::regular);
}

bool CachedCommit::has_all_in(const std::string& folder) const {
  if (!tree_) return false;
  for (auto path = tree_->lower_bound(folder); path != tree_->end() && path->starts_with(folder);
       ++path) {
    if (!has(*path)) return false;
  }
  return true;
}

}  // namespace tensorkeep::remote
