#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "io/descriptor.hpp"
#include "io/file_output.hpp"

namespace tensorkeep {

/// A folder that one save is changing. It is made if need be, and removed again if it stays empty.
/// Other saves into it wait, where the file system can lock a folder.
class OutputFolder {
 public:
  OutputFolder(const std::filesystem::path& path, FileOutputOptions options);
  OutputFolder(const OutputFolder&) = delete;
  OutputFolder& operator=(const OutputFolder&) = delete;
  ~OutputFolder();

  const std::filesystem::path& path() const { return path_; }
  bool has(const std::string& name) const;

  /// A file that replaces `name` itself, even a link, with the permissions of the file `like`.
  std::unique_ptr<Output> create(const std::string& name, const std::string& like) const;
  void write(const std::string& name, std::string_view content) const;
  /// Gives the file `from` the name `to` as well. False if the file system has no hard links.
  bool try_link(const std::string& from, const std::string& to) const;
  /// True if the name is gone, or never was there.
  bool try_remove(const std::string& name) const;
  void remove(const std::string& name) const;
  /// Makes the names durable, if the save is to be.
  void flush() const;

 private:
  void make();
  void lock();
  void remove_if_unused() const;
  std::unique_ptr<Output> create(const std::string& name, const std::string& like,
                                 FileOutputOptions options) const;

  std::filesystem::path path_;
  FileOutputOptions options_;
  /// Innermost first.
  std::vector<std::filesystem::path> made_;
  Descriptor lock_;
};

/// The names in a folder, sorted.
std::vector<std::string> list_folder(const std::filesystem::path& path);

}  // namespace tensorkeep
