#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/io/output_folder.hpp"
#include "core/safetensors/shard_index.hpp"
#include "core/safetensors/shard_names.hpp"

namespace tensorkeep {

/// Replaces the model in a folder such that it is whole at every moment. The steps are in
/// docs/shards.md.
class ShardSet {
 public:
  /// `shards` outlives the set.
  ShardSet(const std::filesystem::path& folder, const std::vector<Checkpoint>& shards,
           FileOutputOptions options);

  Output& output(std::size_t position) { return *outputs_[position]; }
  /// Called once every shard is written. Until then nothing in the folder has changed.
  void commit();

 private:
  std::vector<std::string> names_with_stem(std::string_view stem) const;
  /// The shards that the index on the disk lists; empty if that cannot be known.
  std::optional<std::set<std::string>> indexed_shards(
      const std::string& index = index_file_name) const;
  void write_index(const std::vector<std::string>& names) const;
  void publish();
  void try_final_names() const;
  void remove_unused_shards() const;

  std::unique_ptr<OutputFolder> folder_;
  const std::vector<Checkpoint>& shards_;
  std::set<std::string> old_names_;
  std::vector<std::string> final_names_;
  /// Other than the final names if the old model may be using those.
  std::vector<std::string> first_names_;
  /// The single file that shards replace, or the other way round.
  bool replaces_other_form_;
  std::vector<std::unique_ptr<Output>> outputs_;
};

}  // namespace tensorkeep
