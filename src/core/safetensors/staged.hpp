#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "core/io/output_folder.hpp"
#include "core/safetensors/file_plan.hpp"
#include "tensorkeep/safetensors.hpp"
#include "tensorkeep/shards.hpp"

// The first phase of a save. Each function does all that can fail or take long, and changes no name
// but those of new folders. A folder decides by itself whether its files are durable.
namespace tensorkeep {

/// Files that are written and flushed, and have no names yet. Destroying it abandons them. It keeps
/// its folder, and needs nothing else of what it was made from.
class [[nodiscard]] Staged {
 public:
  /// `name` is for messages. `commit` owns the files.
  Staged(Stats stats, std::string name, std::function<void()> commit);
  /// `output` has had its `prepare_commit`, and depends on `context`.
  Staged(Stats stats, std::string name, std::unique_ptr<Output> output,
         std::shared_ptr<const void> context);
  Staged(Staged&&) = default;
  Staged& operator=(Staged&&) = default;
  ~Staged() = default;

  const Stats& stats() const { return stats_; }
  /// Names the files. Whether or not that succeeds, it cannot be done again.
  void commit();

 private:
  Stats stats_;
  std::string name_;
  std::function<void()> commit_;
};

/// A file of any layout, as `save` places it: a link is followed, and a pipe is written at once.
Staged stage_file(FilePlan plan, const Store& store, const Location& file,
                  const SaveOptions& options);

/// A file of any layout in `folder`. `name` may lead into a subfolder, which is made, and removed
/// again if it stays empty. A link of that name is replaced.
Staged stage_file(FilePlan plan, const std::shared_ptr<OutputFolder>& folder, std::string_view name,
                  const TransferOptions& options = {});

/// The same for a copy of `source`.
Staged stage_copy(std::shared_ptr<const Source> source, const std::shared_ptr<OutputFolder>& folder,
                  std::string_view name, const TransferOptions& options = {});

/// What `save_sharded` writes. One folder can have sets of several stems.
Staged stage_shards(const Checkpoint& checkpoint, const std::shared_ptr<OutputFolder>& folder,
                    const ShardOptions& options);

}  // namespace tensorkeep
