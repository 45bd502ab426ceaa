#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "support/system.hpp"

namespace tensorkeep::test {

/// A new folder, removed with all it holds.
class TempFolder {
 public:
  TempFolder();
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;
  ~TempFolder();

  const std::filesystem::path& path() const { return path_; }
  /// With slashes on Windows too, as errors name files.
  std::filesystem::path operator/(std::string_view name) const {
    return platform::path_of(
        platform::with_slashes(platform::text_of(path_ / platform::path_of(name))));
  }

  /// Makes the folders on the way too.
  std::filesystem::path write(std::string_view name, std::string_view bytes) const;
  /// Sorted; hidden ones included.
  std::vector<std::string> names() const;

 private:
  std::filesystem::path path_;
};

/// Reads to the end without the library.
std::string read_file(const std::filesystem::path& path);

}  // namespace tensorkeep::test
