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
  ShardSet(std::shared_ptr<OutputFolder> folder, std::string stem, std::vector<Checkpoint> shards);

  Output& output(std::size_t position) { return *outputs_[position]; }
  /// Called once every shard is written.
  void stage_index();
  /// Called last. Until then nothing in the folder has changed.
  void commit();

 private:
  std::vector<std::string> names_with_stem(std::string_view stem) const;
  /// The shards that the index on the disk lists; empty if that cannot be known.
  std::optional<std::set<std::string>> indexed_shards(const std::string& index) const;
  bool is_our_shard(std::string_view name) const;
  std::string index_json(const std::vector<std::string>& names) const;
  void publish();
  void try_final_names() const;
  void remove_unused_shards() const;

  std::shared_ptr<OutputFolder> folder_;
  std::string stem_;
  std::string single_name_;
  std::string index_name_;
  std::vector<Checkpoint> shards_;
  std::set<std::string> old_names_;
  std::vector<std::string> final_names_;
  /// Other than the final names if the old model may be using those.
  std::vector<std::string> first_names_;
  /// The single file that shards replace, or the other way round.
  bool replaces_other_form_;
  std::vector<std::unique_ptr<Output>> outputs_;
  std::unique_ptr<Output> index_;
};

}  // namespace tensorkeep
