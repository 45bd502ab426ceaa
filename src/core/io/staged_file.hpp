#pragma once

#include <filesystem>
#include <memory>

#include "core/io/save_target.hpp"
#include "core/platform/file.hpp"

namespace tensorkeep {

/// A new file beside its target, which takes the target's name once it is whole. Where the file
/// system allows, it has no name until then, so that not even a kill leaves it behind.
class StagedFile {
 public:
  explicit StagedFile(SaveTarget target);
  StagedFile(const StagedFile&) = delete;
  StagedFile& operator=(const StagedFile&) = delete;
  ~StagedFile();

  /// Where descriptors are scarce, the file is open only while a result of this lives.
  std::shared_ptr<const platform::File> descriptor() const;
  bool stays_open() const { return static_cast<bool>(file_); }
  bool has_name() const { return !name_.empty(); }

  /// Ends the writing: flushes the file if `durable`, and closes it if it has a name.
  void seal(bool durable);
  bool is_sealed() const { return is_sealed_; }
  /// Puts the sealed file in the target's place.
  void publish(bool durable);

 private:
  /// Gives the unnamed file a name. Returns whether that is already the target's.
  bool link_into_folder(bool durable);
  void replace_by_copy(bool durable);

  SaveTarget target_;
  platform::File file_;
  std::filesystem::path name_;
  bool is_sealed_ = false;
};

}  // namespace tensorkeep
