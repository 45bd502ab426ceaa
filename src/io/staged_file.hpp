#pragma once

#include <filesystem>

#include "io/descriptor.hpp"
#include "io/save_target.hpp"

namespace tensorkeep {

/// A new file beside its target, which takes the target's name once it is whole. Where the file
/// system allows, it has no name until then, so that not even a kill leaves it behind.
class StagedFile {
 public:
  explicit StagedFile(SaveTarget target);
  StagedFile(const StagedFile&) = delete;
  StagedFile& operator=(const StagedFile&) = delete;
  ~StagedFile();

  const Descriptor& descriptor() const { return file_; }
  bool has_name() const { return !name_.empty(); }

  /// Closes the file and puts it in the target's place. The caller has flushed it if `durable`.
  void publish(bool durable);

 private:
  /// Gives the unnamed file a name. Returns whether that is already the target's.
  bool link_into_folder(bool durable);
  void replace_by_copy(bool durable);

  SaveTarget target_;
  Descriptor file_;
  std::filesystem::path name_;
};

}  // namespace tensorkeep
