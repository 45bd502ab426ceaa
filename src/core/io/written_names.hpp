#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <utility>

namespace tensorkeep {

/// The names that one save has given out. On macOS, Windows and many mounts, two of them can be one
/// file: they differ in case, or in how an accent is encoded. Only the file system knows, so it is
/// asked about those that look alike.
class WrittenNames {
 public:
  /// Throws if the folder would take `name` for another that was added.
  void add(const std::filesystem::path& folder, const std::string& name);

 private:
  /// By their folder, and by what no file system ignores of them.
  std::map<std::pair<std::filesystem::path, std::string>, std::set<std::string>> alike_;
};

}  // namespace tensorkeep
