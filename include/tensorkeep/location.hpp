#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace tensorkeep {

/// Where a file or a folder is: a local path, or a URL. Text is a URL if its first slash is that of
/// a `://`. A `file://` URL of this machine becomes its path. No method touches a disk or a
/// network. On Windows the text is UTF-8, and a path's backslashes become slashes.
class Location {
 public:
  Location() = default;
  Location(std::string text);
  Location(const char* text) : Location(std::string(text)) {}
  Location(const std::filesystem::path& path);

  /// It may hold a password or a signature. Functions that take a path take this too.
  const std::string& text() const { return text_; }
  /// For messages and reports: a URL loses its password and its query.
  std::string without_secrets() const;
  bool empty() const { return text_.empty(); }

  bool is_local() const;
  /// In lower case; "file" for a path.
  std::string scheme() const;
  /// Throws `invalid_argument` for a URL.
  std::filesystem::path path() const;

  /// `name`, which may have slashes, inside this folder. For HTTP, the name is percent-encoded and
  /// the folder's query follows it.
  Location join(std::string_view name) const;
  Location operator/(std::string_view name) const { return join(name); }
  /// What comes before the leaf. It is empty for a bare name, and for a URL it ends in a slash.
  /// A file's query is dropped, unless it came by `join`, or is a signature of Azure's that covers
  /// the folder too.
  Location parent() const;
  /// What comes after the last slash, which is nothing if the text names a folder.
  std::string leaf() const;
  /// The leaf from its last dot, such as ".gguf".
  std::string extension() const;

  /// Whether the text alone shows a folder: it ends in a slash, or is a URL with no path.
  bool names_folder() const;
  /// With a slash at its end.
  Location as_folder() const { return join(""); }

  bool operator==(const Location& other) const { return text_ == other.text_; }

 private:
  std::string text_;
  bool has_folders_query_ = false;
};

}  // namespace tensorkeep
