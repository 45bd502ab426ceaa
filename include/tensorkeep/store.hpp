#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "tensorkeep/folder.hpp"
#include "tensorkeep/location.hpp"
#include "tensorkeep/output.hpp"

namespace tensorkeep {

/// The files behind one scheme of URL. A subclass needs `open` and `list` to be read from, and the
/// next three methods to be written to. Every method is called from many threads at once.
class Store {
 public:
  Store() = default;
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;
  virtual ~Store() = default;

  /// One version of a file, whose `name` is its location without secrets. Throws `not_found` if
  /// there is none. `read_ahead` is off if only parts of it will be read.
  virtual std::shared_ptr<const Source> open(const Location& file, bool read_ahead) const = 0;
  /// What is directly in a folder, whose location ends in a slash; nothing if there is none.
  virtual Listing list(const Location& folder) const = 0;

  virtual bool is_writable() const { return false; }
  /// A file that appears, or replaces the old one, at its `commit`.
  virtual std::unique_ptr<Output> create(const Location& file, const OutputOptions& options) const;
  /// The file need not be there.
  virtual void remove(const Location& file) const;

  // The defaults below suit an object store, in which a folder is a prefix of names.

  /// What a location stands for now: a folder gets a slash at its end, and a branch becomes a
  /// commit. The methods below take what this gives.
  virtual Location resolve(const Location& location) const;
  virtual bool is_folder(const Location& location) const;
  virtual bool is_file(const Location& location) const;
  /// The store must outlive the result.
  virtual std::shared_ptr<const Folder> folder(const Location& location, bool read_ahead) const;
  /// Equal for two locations of one file or folder; empty if nothing is there.
  virtual std::string identity(const Location& location) const;
  /// False if `file`, which was opened from `location`, is known to have been replaced since.
  virtual bool is_current(const Source& file, const Location& location) const;
  /// Whether commits are so quick and so sure that several in a row can count as one.
  virtual bool can_replace_together() const { return false; }
};

/// From now on `store` serves `scheme://` wherever a path is taken, in the place of any store that
/// did. It lives until the process ends. The scheme "file" cannot be replaced.
void add_store(std::string_view scheme, std::shared_ptr<const Store> store);

/// Throws `unsupported`, naming the scheme, if no store serves it.
const Store& store_for(const Location& location);

}  // namespace tensorkeep
