#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "models/config/editable_json.hpp"
#include "tensorkeep/folder.hpp"
#include "tensorkeep/report.hpp"

// A model's other files, as lazy views of the folder that it was opened from.
namespace tensorkeep {

/// What edits have done. Each name is that of a file.
struct FileNotes {
  std::vector<Note> left_out;
  std::vector<Note> left_alone;
  std::vector<Note> changed;
};

/// The changes that one step makes.
class FolderEdit {
 public:
  explicit FolderEdit(const Folder& before) : before_(before) {}

  bool has(const std::string& name) const { return before_.open_if_there(name) != nullptr; }
  /// Does nothing if there is no such file. One that cannot be parsed is left alone, and one that
  /// `change` leaves as it was keeps its text.
  void change_json(const std::string& name, const std::string& reason,
                   const std::function<void(EditableJson&)>& change);
  /// Adds a file, or replaces one that has another text. It may lie in a subfolder.
  void write(const std::string& name, std::string text, const std::string& reason);
  /// A file or a subfolder, if it is there.
  void remove(const std::string& name, std::string reason);
  void leave_alone(std::string name, std::string reason);
  /// Takes back what earlier edits left alone under this name, for a reason that starts so.
  void withdraw(std::string name, std::string reason_start);

  /// The new text of each file, or none for one that is removed.
  const std::map<std::string, std::optional<std::string>, std::less<>>& files() const {
    return files_;
  }
  const FileNotes& notes() const { return notes_; }
  bool withdraws(const Note& earlier) const;

 private:
  const Folder& before_;
  std::map<std::string, std::optional<std::string>, std::less<>> files_;
  FileNotes notes_;
  std::vector<Note> withdrawn_;
};

/// Reads each config of `folder` once, so that all steps see one version of it. One that is first
/// read once `are_weights_replaced` gets a note.
std::shared_ptr<const Folder> with_configs_kept(
    std::shared_ptr<const Folder> folder, std::function<bool()> are_weights_replaced = nullptr);

/// Makes such a folder, or a view of one, keep any file as it is now, or its absence.
void keep_file(const Folder& folder, std::string_view name);
/// The files that it has kept so far.
std::vector<std::string> kept_files(const Folder& folder);

/// `edit` runs when the result is first used. A null folder stays null.
std::shared_ptr<const Folder> edited(std::shared_ptr<const Folder> folder,
                                     std::function<void(FolderEdit&)> edit);

std::shared_ptr<const Folder> subfolder(std::shared_ptr<const Folder> folder, std::string name);

/// The notes of all the edits that made `folder`.
FileNotes notes_on(const Folder& folder);

/// "vae/config.json", or only the name for an empty subfolder.
inline std::string path_in(std::string_view subfolder, std::string_view name) {
  return std::string(subfolder).append(subfolder.empty() ? "" : "/").append(name);
}

}  // namespace tensorkeep
