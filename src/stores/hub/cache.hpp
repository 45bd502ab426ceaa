#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>

#include "stores/hub/address.hpp"

// The cache of `huggingface_hub`, which is only ever read.
namespace tensorkeep::remote {

std::filesystem::path hub_home();

/// The commit that the revision last stood for; empty if the cache does not say.
std::string cached_commit(const HubAddress& address);

/// False for configs, tokenizers and the like.
bool is_weights_name(std::string_view name);

/// What the cache holds of one commit. Paths start at the repository's root.
class CachedCommit {
 public:
  explicit CachedCommit(const HubAddress& address);
  static std::filesystem::path folder_of(const HubAddress& address);

  const std::filesystem::path& snapshot() const { return snapshot_; }
  /// Whether the file is cached, or is the file or the folder of a model whose main weights are.
  /// Any other cached weights could be taken for those by mistake.
  bool can_stand_in_for(const std::string& path) const;
  bool has_weights_in(const std::string& folder) const;
  bool has_folder(const std::string& path) const;
  bool has(const std::string& path) const;
  /// Whether the cache knows that the commit has no such file.
  bool knows_absent(const std::string& path) const;
  /// Whether the cache knows that it has every file of a folder, whose path is empty or ends in a
  /// slash.
  bool has_all_in(const std::string& folder) const;

 private:
  std::filesystem::path snapshot_;
  std::filesystem::path absences_;
  /// All the files of the commit, which `snapshot_download` records.
  std::optional<std::set<std::string>> tree_;
};

}  // namespace tensorkeep::remote
