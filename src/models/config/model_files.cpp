#include "models/config/model_files.hpp"

#include <algorithm>
#include <mutex>

#include "core/base/arithmetic.hpp"
#include "core/base/fail.hpp"
#include "core/io/folder.hpp"
#include "core/io/read_text.hpp"

namespace tensorkeep {
namespace {

using FolderPtr = std::shared_ptr<const Folder>;
using SourcePtr = std::shared_ptr<const Source>;

constexpr std::uint64_t largest_config = 64 * mib;

/// Passes everything on to the folder beneath.
class FolderView : public Folder {
 public:
  explicit FolderView(FolderPtr base) : base_(std::move(base)) {}

  std::string path_of(std::string_view name) const override { return base_->path_of(name); }
  std::string name() const override { return base_->name(); }
  bool lists_everything() const override { return base_->lists_everything(); }
  virtual FileNotes notes() const { return notes_on(*base_); }
  virtual void keep(std::string_view name) const { keep_file(*base_, name); }
  virtual std::vector<std::string> kept() const { return kept_files(*base_); }

 protected:
  const Folder& base() const { return *base_; }
  Listing list_checked(std::string_view inner) const override { return base_->list(inner); }
  SourcePtr open_checked(std::string_view name) const override { return base_->open(name); }

  [[noreturn]] void fail_missing(std::string_view name) const {
    throw Error::from_errno(ENOENT, "open").in_file(path_of(name));
  }

 private:
  FolderPtr base_;
};

class KeptConfigs final : public FolderView {
 public:
  KeptConfigs(FolderPtr base, std::function<bool()> are_weights_replaced)
      : FolderView(std::move(base)), are_weights_replaced_(std::move(are_weights_replaced)) {}

  FileNotes notes() const override {
    FileNotes all = notes_on(base());
    const std::scoped_lock lock(mutex_);
    for (const std::string& name : read_late_) {
      all.left_alone.push_back(
          {name,
           "the model's file was replaced before this was read, so it may describe the new "
           "weights. To keep the old one, open the folder and not the file"});
    }
    return all;
  }

  void keep(std::string_view name) const override { open_kept(name, true); }
  std::vector<std::string> kept() const override {
    const std::scoped_lock lock(mutex_);
    std::vector<std::string> names;
    names.reserve(kept_.size());
    for (const auto& pair : kept_) names.push_back(pair.first);
    return names;
  }

 private:
  /// Null if there is no such file.
  SourcePtr open_kept(std::string_view name, bool may_add) const {
    std::unique_lock lock(mutex_);
    if (const auto found = kept_.find(name); found != kept_.end()) return found->second;
    if (!may_add) {
      lock.unlock();
      return base().open(name);
    }
    SourcePtr file = base().open_if_there(name);
    if (file && file->size() > largest_config) return file;
    if (file) file = memory_source(Bytes::of(read_text(*file)), file->name());
    if (file && are_weights_replaced_ && are_weights_replaced_()) read_late_.emplace_back(name);
    return kept_.emplace(name, std::move(file)).first->second;
  }

  SourcePtr open_checked(std::string_view name) const override {
    SourcePtr file = open_kept(name, name.ends_with("config.json"));
    if (!file) fail_missing(name);
    return file;
  }

  Listing list_checked(std::string_view inner) const override {
    Listing listing = base().list(inner);
    const std::string start = path_in(inner, "");
    const std::scoped_lock lock(mutex_);
    for (const auto& [path, file] : kept_) {
      if (!path.starts_with(start) || path.find('/', start.size()) != std::string::npos) continue;
      const std::string name = path.substr(start.size());
      // A broken link stays listed, so that it is reported.
      std::erase_if(listing, [&, is_there = file != nullptr](const FolderEntry& entry) {
        return entry.name == name && (is_there || !(entry.is_special || entry.is_folder));
      });
      if (file) listing.push_back({name, file->size()});
    }
    return listing;
  }

  std::function<bool()> are_weights_replaced_;
  mutable std::mutex mutex_;
  mutable std::map<std::string, SourcePtr, std::less<>> kept_;
  mutable std::vector<std::string> read_late_;
};

class EditedFolder final : public FolderView {
 public:
  EditedFolder(FolderPtr base, std::function<void(FolderEdit&)> edit)
      : FolderView(std::move(base)), edit_(std::move(edit)) {}

  FileNotes notes() const override {
    FileNotes all = notes_on(base());
    std::erase_if(all.left_alone, [&](const Note& note) { return done().withdraws(note); });
    for (const auto list : {&FileNotes::left_out, &FileNotes::left_alone, &FileNotes::changed}) {
      const std::vector<Note>& own = done().notes().*list;
      (all.*list).insert((all.*list).end(), own.begin(), own.end());
    }
    return all;
  }

 private:
  const FolderEdit& done() const {
    const std::scoped_lock lock(mutex_);
    if (!done_) {
      FolderEdit edit(base());
      edit_(edit);
      done_.emplace(std::move(edit));
    }
    return *done_;
  }

  bool is_removed(std::string_view name) const {
    const auto found = done().files().find(name.substr(0, name.find('/')));
    return found != done().files().end() && !found->second;
  }

  Listing list_checked(std::string_view inner) const override {
    Listing listing;
    for (FolderEntry& entry : is_removed(inner) ? Listing() : base().list(inner)) {
      const auto found = done().files().find(path_in(inner, entry.name));
      if (found != done().files().end() && !found->second) continue;
      if (found != done().files().end()) entry.size = found->second->size();
      listing.push_back(std::move(entry));
    }
    const std::string start = path_in(inner, "");
    for (const auto& [path, text] : done().files()) {
      if (!text || !path.starts_with(start)) continue;
      const std::size_t slash = path.find('/', start.size());
      const std::string name = path.substr(start.size(), slash - start.size());
      if (std::ranges::count(listing, name, &FolderEntry::name) == 0)
        listing.push_back({name, text->size(), slash != std::string::npos});
    }
    return listing;
  }

  SourcePtr open_checked(std::string_view name) const override {
    const auto found = done().files().find(name);
    if (found == done().files().end() && !is_removed(name)) return base().open(name);
    if (found == done().files().end() || !found->second) fail_missing(name);
    return memory_source(Bytes::of(*found->second), path_of(name));
  }

  std::function<void(FolderEdit&)> edit_;
  mutable std::mutex mutex_;
  mutable std::optional<FolderEdit> done_;
};

class Subfolder final : public FolderView {
 public:
  Subfolder(FolderPtr base, std::string name)
      : FolderView(std::move(base)), name_(std::move(name)) {}

  std::string path_of(std::string_view name) const override {
    return base().path_of(path_in(name_, name));
  }
  std::string name() const override { return name_; }

  FileNotes notes() const override {
    FileNotes all = notes_on(base());
    for (std::vector<Note>* list : {&all.left_out, &all.left_alone, &all.changed}) {
      std::erase_if(*list, [&](const Note& note) { return !note.name.starts_with(name_ + "/"); });
      for (Note& note : *list) note.name.erase(0, name_.size() + 1);
    }
    return all;
  }

  void keep(std::string_view name) const override { keep_file(base(), path_in(name_, name)); }
  std::vector<std::string> kept() const override {
    std::vector<std::string> names;
    for (const std::string& path : kept_files(base())) {
      if (path.starts_with(name_ + "/")) names.push_back(path.substr(name_.size() + 1));
    }
    return names;
  }

 private:
  Listing list_checked(std::string_view inner) const override {
    return base().list(inner.empty() ? name_ : path_in(name_, inner));
  }
  SourcePtr open_checked(std::string_view name) const override {
    return base().open(path_in(name_, name));
  }

  std::string name_;
};

}  // namespace

void FolderEdit::change_json(const std::string& name, const std::string& reason,
                             const std::function<void(EditableJson&)>& change) {
  const auto earlier = files_.find(name);
  const SourcePtr file = before_.open_if_there(name);
  if (!file || (earlier != files_.end() && !earlier->second)) return;
  EditableJson json;
  try {
    if (file->size() > largest_config)
      fail(ErrorCode::corrupt, "the file is too large for a config");
    json =
        parse_editable(earlier != files_.end() ? *earlier->second : read_text(*file), "the file");
    if (!json.is_object()) fail(ErrorCode::corrupt, "the file is not a JSON object");
  } catch (const Error& error) {
    if (error.code() != ErrorCode::corrupt) throw;
    return leave_alone(name, "it cannot be changed to match the weights, as " + error.cause());
  }
  const std::string before = json_file_text(json);
  change(json);
  std::string after = json_file_text(json);
  if (after == before) return;
  files_[name] = std::move(after);
  notes_.changed.push_back({name, reason});
}

void FolderEdit::write(const std::string& name, std::string text, const std::string& reason) {
  const SourcePtr old = before_.open_if_there(name);
  if (old && old->size() == text.size() && read_text(*old) == text) return;
  files_[name] = std::move(text);
  notes_.changed.push_back({name, reason});
}

void FolderEdit::remove(const std::string& name, std::string reason) {
  if (before_.list(name).empty() && !has(name)) return;
  files_[name] = std::nullopt;
  notes_.left_out.push_back({name, std::move(reason)});
}

void FolderEdit::leave_alone(std::string name, std::string reason) {
  notes_.left_alone.push_back({std::move(name), std::move(reason)});
}

void FolderEdit::withdraw(std::string name, std::string reason_start) {
  withdrawn_.push_back({std::move(name), std::move(reason_start)});
}

bool FolderEdit::withdraws(const Note& earlier) const {
  return std::ranges::any_of(withdrawn_, [&](const Note& note) {
    return earlier.name == note.name && earlier.reason.starts_with(note.reason);
  });
}

FolderPtr with_configs_kept(FolderPtr folder, std::function<bool()> are_weights_replaced) {
  return std::make_shared<KeptConfigs>(std::move(folder), std::move(are_weights_replaced));
}

void keep_file(const Folder& folder, std::string_view name) {
  if (const auto* view = dynamic_cast<const FolderView*>(&folder)) view->keep(name);
}

std::vector<std::string> kept_files(const Folder& folder) {
  const auto* view = dynamic_cast<const FolderView*>(&folder);
  return view != nullptr ? view->kept() : std::vector<std::string>();
}

FolderPtr edited(FolderPtr folder, std::function<void(FolderEdit&)> edit) {
  return folder ? std::make_shared<EditedFolder>(std::move(folder), std::move(edit)) : nullptr;
}

FolderPtr subfolder(FolderPtr folder, std::string name) {
  if (!folder || name.empty()) return folder;
  return std::make_shared<Subfolder>(std::move(folder), std::move(name));
}

FileNotes notes_on(const Folder& folder) {
  const auto* view = dynamic_cast<const FolderView*>(&folder);
  return view != nullptr ? view->notes() : FileNotes();
}

}  // namespace tensorkeep
