#pragma once

#include <memory>
#include <string>
#include <vector>

#include "app/weight_sets.hpp"
#include "models/derive/history.hpp"

namespace tensorkeep {

/// What a save into a folder will write, and what must make way for it. It writes nothing.
class FolderPlan {
 public:
  /// Throws if the save is refused. The arguments outlive the plan, which adds to `report`.
  FolderPlan(const Model& model, Location folder, const SaveModelOptions& options, Report& report);

  const Location& location() const { return location_; }
  /// The folder as it is now.
  const Folder& there() const { return *there_; }
  const std::vector<WeightSet>& sets() const { return sets_; }
  /// The model's other files to copy.
  const std::vector<std::string>& names() const { return names_; }
  /// Old files that must be gone before the new weights appear.
  const std::vector<std::string>& set_aside() const { return set_aside_; }

  bool is_there(const std::string& name) const;
  /// Throws if something is in the way, as it may be by the time that the weights are written.
  void check_free() const;
  /// The files of weights that the save would replace or remove.
  std::vector<std::string> old_weights() const;
  bool has_old_weights() const;
  std::vector<std::string> set_aside_by_interrupted_save() const;

 private:
  bool is_written(const std::string& name) const;
  bool is_unchanged(const std::string& name) const;
  /// The files of weights that are there now, and will not stay.
  std::vector<std::string> replaced_weights() const;
  void check_config(const WeightSet& set);
  void check_top();
  void check_adapter(const WeightSet& set);
  void plan_replacement();

  const Model& model_;
  const Input& input_;
  Location location_;
  std::shared_ptr<const Folder> there_;
  const SaveModelOptions& options_;
  Report& report_;
  bool is_in_place_;
  std::vector<std::string> names_;
  std::vector<WeightSet> sets_;
  std::vector<std::string> set_aside_;
};

}  // namespace tensorkeep
