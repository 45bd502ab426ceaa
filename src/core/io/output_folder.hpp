#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "core/io/file_output.hpp"
#include "core/io/folder.hpp"

namespace tensorkeep {

/// A folder that one save is changing.
class OutputFolder {
 public:
  OutputFolder() = default;
  OutputFolder(const OutputFolder&) = delete;
  OutputFolder& operator=(const OutputFolder&) = delete;
  virtual ~OutputFolder() = default;

  /// Whether other saves wait for this one.
  virtual bool is_exclusive() const = 0;
  /// What is in it now.
  virtual const Folder& files() const = 0;
  virtual bool has(const std::string& name) const = 0;

  /// A file that replaces `name` itself, even a link, with the permissions of the file `like`.
  virtual std::unique_ptr<Output> create(const std::string& name,
                                         const std::string& like) const = 0;
  /// The same for a name that is free. Committing it fails if another save has taken that since.
  virtual std::unique_ptr<Output> create_new(const std::string& name,
                                             const std::string& like) const {
    return create(name, like);
  }
  /// `create` for writes of any size and alignment, front to back.
  virtual std::unique_ptr<Output> create_small(const std::string& name) const = 0;
  void write(const std::string& name, std::string_view content) const;
  /// Gives the file `from` the name `to` as well. False if there are no hard links.
  virtual bool try_link(const std::string& from, const std::string& to) const = 0;
  /// It need not be there.
  virtual void remove(const std::string& name) const = 0;
  bool try_remove(const std::string& name) const;
  /// Makes the names durable, if the save is to be.
  virtual void flush() const = 0;
};

/// It is made if need be, and removed again if it stays empty. Other saves into it wait, where the
/// file system can lock a folder.
std::unique_ptr<OutputFolder> local_output_folder(const std::filesystem::path& path,
                                                  FileOutputOptions options);

}  // namespace tensorkeep
