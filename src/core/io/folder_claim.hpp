#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "core/platform/file.hpp"
#include "tensorkeep/output.hpp"

namespace tensorkeep {

/// Keeps other saves out of a local folder. The folder is made if need be, and what was made is
/// removed again if it is still empty when the claim ends.
class FolderClaim {
 public:
  /// `path` is absolute. A thread that has claimed the folder already, by any name, gets the same
  /// claim. `around` is the claim on the folder's parent, if there is one, and ends after this one.
  static std::shared_ptr<const FolderClaim> take(const std::filesystem::path& path,
                                                 const OutputOptions& options,
                                                 std::shared_ptr<const FolderClaim> around);

  FolderClaim() = default;
  FolderClaim(const FolderClaim&) = delete;
  FolderClaim& operator=(const FolderClaim&) = delete;
  ~FolderClaim();

 private:
  void make(const std::filesystem::path& path, bool durable);
  void lock(const std::filesystem::path& path, const OutputOptions& options);

  std::shared_ptr<const FolderClaim> around_;
  std::string identity_;
  /// Innermost first.
  std::vector<std::filesystem::path> made_;
  platform::FolderLock lock_;
};

}  // namespace tensorkeep
