#pragma once

#include <filesystem>
#include <memory>

#include "core/io/descriptor.hpp"
#include "core/io/save_target.hpp"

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
  std::shared_ptr<const Descriptor> descriptor() const;
  bool stays_open() const { return static_cast<bool>(file_); }
  bool has_name() const { return !name_.empty(); }

  /// Flushes the file if `durable`, closes it and puts it in the target's place.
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
