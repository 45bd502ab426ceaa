#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "app/model_config.hpp"
#include "core/safetensors/staged.hpp"
#include "tensorkeep/checkpoint.hpp"

namespace tensorkeep {

/// The files of a model's folder that are not weights: its config, its tokenizer and so on.
class SideFiles {
 public:
  SideFiles() = default;
  /// What is not copied is added to `skipped`. The config is made to say the `change`.
  SideFiles(const Location& folder, const std::vector<std::string>& weight_files,
            ConfigChange change, std::vector<Skipped>& skipped);

  /// For a conversion in place.
  static SideFiles config_of(const Location& folder, ConfigChange change);

  const std::vector<std::string>& names() const { return names_; }
  /// Writes copies that have no names yet.
  void stage(const std::shared_ptr<OutputFolder>& target);
  void commit();

 private:
  std::shared_ptr<const Folder> folder_;
  ConfigChange change_;
  std::vector<std::string> names_;
  std::vector<Staged> staged_;
};

}  // namespace tensorkeep
