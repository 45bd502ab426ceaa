#pragma once

#include "app/side_files.hpp"
#include "tensorkeep/convert.hpp"

namespace tensorkeep {

/// Throws if it is a regular file.
void refuse_existing(const Location& path);

/// Where a conversion goes: one file, or a folder with the model's other files.
class Destination {
 public:
  /// Throws if something is in the way. `bytes` are to be written. `options` outlives it.
  Destination(const Location& input, const Model& model, std::uint64_t bytes, Location output,
              const ConvertOptions& options, const ConfigChange& change,
              std::vector<Skipped>& skipped);

  bool is_folder() const { return is_folder_; }
  const std::vector<std::string>& copied() const { return side_files_.names(); }
  Stats write(const Checkpoint& checkpoint);

 private:
  void check_name() const;
  void check_free() const;
  Staged stage_weights(const Checkpoint& checkpoint,
                       const std::shared_ptr<OutputFolder>& folder) const;

  Location output_;
  const ConvertOptions& options_;
  bool is_folder_;
  /// The one file of weights in a folder, for libraries that do not look for "model.safetensors".
  std::string special_name_;
  SideFiles side_files_;
};

}  // namespace tensorkeep
