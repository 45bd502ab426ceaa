#include "app/scan/related_files.hpp"

#include <algorithm>
#include <map>
#include <mutex>
#include <set>
#include <utility>

#include "app/formats.hpp"
#include "app/scan/file_kinds.hpp"
#include "core/base/content_fault.hpp"
#include "core/base/fail.hpp"
#include "core/safetensors/shard_index.hpp"
#include "core/safetensors/shard_names.hpp"
#include "formats/containers/tar.hpp"
#include "models/plans/manifest.hpp"
#include "stores/locations/location.hpp"

namespace tensorkeep::scanning {
namespace {

/// Notes which files an importer opens.
class WatchedFolder final : public Folder {
 public:
  explicit WatchedFolder(FolderPtr folder) : folder_(std::move(folder)) {}

  std::string path_of(std::string_view name) const override { return folder_->path_of(name); }
  bool lists_everything() const override { return folder_->lists_everything(); }
  std::set<std::string> opened() const {
    const std::scoped_lock lock(mutex_);
    return opened_;
  }

 private:
  Listing list_checked(std::string_view inner) const override { return folder_->list(inner); }
  SourcePtr open_checked(std::string_view name) const override {
    SourcePtr file = folder_->open(name);
    const std::scoped_lock lock(mutex_);
    opened_.insert(normal_name(name));
    return file;
  }

  FolderPtr folder_;
  mutable std::mutex mutex_;
  mutable std::set<std::string> opened_;
};

/// A fault of the file is for its own scan to report.
std::set<std::string> opened_by_importer(const SourcePtr& file, const std::string& name,
                                         const FolderPtr& folder) {
  const auto watched = std::make_shared<WatchedFolder>(folder);
  try {
    const Format* format = format_of(file, peek(*file, 0, tar_block_bytes), name);
    if (format == nullptr || format->has_pickles || format->name == "safetensors" ||
        format->name == "text")
      return {};
    Collector found(file, watched, {});
    format->import(file, found);
  } catch (const Error& error) {
    if (!is_fault_of_content(error)) throw;
  }
  return watched->opened();
}

std::vector<Entry> named_entries(const FolderPtr& folder, const std::vector<std::string>& names) {
  std::vector<Entry> entries;
  for (const std::string& name : names)
    entries.emplace_back(entry_in(folder, name)).is_named = true;
  return entries;
}

/// A file of one rank, or the index, with the pieces that the index lists.
std::vector<Entry> distributed_files(const FolderPtr& folder, Entry named) {
  const bool is_index = is_distributed_index(named.path);
  std::vector<Entry> entries{std::move(named)};
  const std::string index = is_index ? entries.front().path : distributed_index_name;
  const SourcePtr source = is_index ? entries.front().open() : folder->open_if_there(index);
  if (!source) return entries;
  for (auto& [file, pieces] : pieces_listed_in(source, index)) {
    if (file == entries.front().path) {
      entries.front().pieces = std::move(pieces);
    } else if (is_index) {
      entries.emplace_back(entry_in(folder, file)).pieces = std::move(pieces);
    }
  }
  return entries;
}

}  // namespace

Entry entry_in(const FolderPtr& folder, const std::string& name) {
  return {name, folder->path_of(name), [folder, name] { return folder->open(name); }};
}

std::vector<Entry> files_named_by(const Location& path) {
  const FolderPtr folder = folder_at(path.parent());
  std::string name = path.leaf();
  SourcePtr file;
  try {
    file = source_at(path);
  } catch (const Error& error) {
    // TensorFlow names a checkpoint by the start of its files' names.
    if (error.code() != ErrorCode::not_found || path.empty()) throw;
    file = folder->open_if_there(name += ".index");
    if (!file) throw;
  }
  if (is_index_name(name)) return named_entries(folder, read_shard_index(*file).shards());
  if (name == manifest_name) return named_entries(folder, read_manifest(*file).files);

  Entry named{
      .path = name, .name = file->name(), .open = [file] { return file; }, .is_named = true};
  if (is_distributed_index(name) || name.ends_with(rank_file_ending))
    return distributed_files(folder, std::move(named));
  std::vector<Entry> entries{std::move(named)};
  for (const std::string& other : opened_by_importer(file, name, folder)) {
    if (other != name) entries.push_back(entry_in(folder, other));
  }
  return entries;
}

}  // namespace tensorkeep::scanning
