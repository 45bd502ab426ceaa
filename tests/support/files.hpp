#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace tensorkeep::test {

/// A new folder, removed with all it holds.
class TempFolder {
 public:
  TempFolder();
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;
  ~TempFolder();

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(std::string_view name) const { return path_ / name; }

  /// Makes the folders on the way too.
  std::filesystem::path write(std::string_view name, std::string_view bytes) const;
  /// Sorted; hidden ones included.
  std::vector<std::string> names() const;

 private:
  std::filesystem::path path_;
};

/// Reads to the end without the library.
std::string read_file(const std::filesystem::path& path);

/// Drops a file from the page cache. False if it stays, or its file system has no direct I/O.
bool make_cold(const std::filesystem::path& path);

bool is_direct(int fd);

}  // namespace tensorkeep::test
