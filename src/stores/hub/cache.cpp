#include "stores/hub/cache.hpp"

#include <algorithm>
#include <array>

#include "core/base/fail.hpp"
#include "core/json/document.hpp"
#include "stores/http/user_files.hpp"

namespace tensorkeep::remote {
namespace {

std::filesystem::path cache_of(const HubAddress& address) {
  return user_path({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, hub_home() / "hub") /
         fmt::format("{}--{}--{}", address.kind, address.owner, address.name);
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

std::string cached_commit(const HubAddress& address) {
  std::string commit = text_if_there(cache_of(address) / "refs" / address.revision);
  return is_commit(commit) ? commit : "";
}

std::filesystem::path CachedCommit::folder_of(const HubAddress& address) {
  return cache_of(address) / "snapshots" / address.revision;
}

CachedCommit::CachedCommit(const HubAddress& address)
    : snapshot_(folder_of(address)),
      absences_(cache_of(address) / ".no_exist" / address.revision),
      tree_(read_tree(cache_of(address) / "trees" / (address.revision + ".json"))) {}

bool CachedCommit::has_weights() const {
  constexpr auto others = std::to_array<std::string_view>(
      {"", ".jinja", ".json", ".md", ".model", ".py", ".tiktoken", ".txt", ".yaml"});
  std::error_code error;
  for (std::filesystem::recursive_directory_iterator entry(snapshot_, error), end; entry != end;
       entry.increment(error)) {
    const bool is_other = std::ranges::count(others, entry->path().extension().native()) > 0;
    if (!is_other && entry->is_regular_file(error)) return true;
  }
  return false;
}

bool CachedCommit::has(const std::string& path) const {
  std::error_code ignored;
  return std::filesystem::is_regular_file(snapshot_ / path, ignored);
}

bool CachedCommit::knows_absent(const std::string& path) const {
  std::error_code ignored;
  return tree_ ? !tree_->contains(path)
               : std::filesystem::is_regular_file(absences_ / path, ignored);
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
