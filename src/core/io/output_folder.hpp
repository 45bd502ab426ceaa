#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "core/io/folder.hpp"
#include "tensorkeep/store.hpp"

namespace tensorkeep {

/// A folder that one save is changing. Names are of files directly in it, and it must outlive the
/// outputs that it creates. For one thread at a time.
class OutputFolder : public std::enable_shared_from_this<OutputFolder> {
 public:
  OutputFolder() = default;
  OutputFolder(const OutputFolder&) = delete;
  OutputFolder& operator=(const OutputFolder&) = delete;
  virtual ~OutputFolder() = default;

  /// As the caller gave it, for messages.
  virtual const Location& location() const = 0;
  /// Whether other saves wait for this one.
  virtual bool is_exclusive() const = 0;
  /// What is in it now.
  virtual const Folder& files() const = 0;
  virtual bool has(const std::string& name) const = 0;

  /// The folder `path` inside this one, with the same options; this one if `path` is empty. It is
  /// made if need be, and a link to a folder is followed.
  std::shared_ptr<OutputFolder> subfolder(std::string_view path);

  /// A file that replaces `name` itself, even a link, with the permissions of the file `like`.
  virtual std::unique_ptr<Output> create(const std::string& name,
                                         const std::string& like) const = 0;
  /// The same for a name that is free. Committing it fails if another save has taken that since.
  virtual std::unique_ptr<Output> create_new(const std::string& name,
                                             const std::string& like) const {
    return create(name, like);
  }
  /// A small file that is written, and lacks only its `commit`.
  std::unique_ptr<Output> stage(const std::string& name, std::string_view content) const;
  void write(const std::string& name, std::string_view content) const;
  /// Gives the file `from` the name `to` as well. False if there are no hard links.
  virtual bool try_link(const std::string& from, const std::string& to) const = 0;
  /// It need not be there.
  virtual void remove(const std::string& name) const = 0;
  bool try_remove(const std::string& name) const;
  /// Makes the names durable, if the save is to be.
  virtual void flush() const = 0;

 private:
  /// `create` for writes of any size and alignment, front to back.
  virtual std::unique_ptr<Output> create_small(const std::string& name) const = 0;
  virtual std::shared_ptr<OutputFolder> child(const std::string& name) const = 0;
};

/// It is made if need be, and removed again if it stays empty. Saves into it from other threads and
/// processes wait, where the file system can lock a folder; one thread never waits for itself.
std::shared_ptr<OutputFolder> local_output_folder(const Location& folder, OutputOptions options);

/// A folder with neither links nor locks, over any store that outlives it.
std::shared_ptr<OutputFolder> store_output_folder(const Store& store, const Location& folder,
                                                  OutputOptions options);

}  // namespace tensorkeep
