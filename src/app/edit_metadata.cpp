#include "app/model_folder.hpp"
#include "app/open_pipeline.hpp"
#include "core/base/fail.hpp"
#include "core/safetensors/shard_index.hpp"
#include "tensorkeep/convert.hpp"
#include "tensorkeep/safetensors.hpp"

namespace tensorkeep {
namespace {

using Changes = std::map<std::string, std::optional<std::string>>;

/// One file with new metadata, which is written and waits for its commit.
class MetadataEdit {
 public:
  MetadataEdit(const Location& location, const Changes& changes, const TransferOptions& options)
      : file_(file_at(location)), source_(source_at(file_)) {
    if (looks_like_json(*source_)) {
      throw Error(ErrorCode::unsupported,
                  "each shard has metadata of its own. Name a shard, or rewrite the model with "
                  "`convert --metadata`")
          .in_file(file_.text());
    }
    const SafetensorsFile stored(source_);
    const Metadata old = metadata_ = stored.header().metadata().value_or(Metadata());
    for (const auto& [key, value] : changes) {
      if (value) {
        metadata_[key] = *value;
      } else {
        metadata_.erase(key);
      }
    }
    if (metadata_ == old) return;

    // New checksums must not vouch for damaged bytes.
    Checkpoint checkpoint =
        stored.verifying(has_checksums(metadata_) ? Verify::if_present : Verify::never)
            .checkpoint();
    checkpoint.metadata = metadata_.empty() ? std::nullopt : std::optional(metadata_);
    staged_ = stage_file(checkpoint, file_, {.transfer = options});
  }

  /// Otherwise the old tensors would replace a newer save.
  void check_current() const {
    if (!staged_ || is_still_at(*source_, file_)) return;
    throw Error(ErrorCode::unavailable, "it was replaced meanwhile, and is left so. Try again")
        .in_file(file_.text());
  }

  /// Returns the new metadata.
  Metadata commit() {
    if (!staged_) return metadata_;
    staged_->commit();
    if (!has_checksums(metadata_)) return metadata_;
    return SafetensorsFile(source_at(file_)).header().metadata().value_or(Metadata());
  }

 private:
  static Location file_at(const Location& location) {
    if (!is_folder(location)) return location;
    return location /
           with_file(location.text(), [&] { return find_model_in(folder_at(location)->list()); });
  }

  Location file_;
  std::shared_ptr<const Source> source_;
  Metadata metadata_;
  std::optional<Staged> staged_;
};

/// A key that starts with a component is for that one alone.
Changes changes_for(const std::string& component, const std::vector<std::string>& components,
                    const Changes& changes) {
  Changes own;
  for (const auto& [key, value] : changes) {
    const std::string start = key.substr(0, key.find('.'));
    if (start == key || std::ranges::count(components, start) == 0) {
      own.emplace(key, value);
    } else if (start == component) {
      own[key.substr(start.size() + 1)] = value;
    }
  }
  return own;
}

}  // namespace

Metadata edit_metadata(const std::filesystem::path& path, const Changes& changes,
                       const TransferOptions& options) {
  check_writable(path);
  const Location location = resolved(path);
  std::vector<std::string> components;
  if (is_folder(location)) {
    const auto folder = folder_at(location);
    components = with_file(location.text(), [&] { return components_in(*folder, folder->list()); });
  }

  std::vector<MetadataEdit> edits;
  if (components.empty()) edits.emplace_back(location, changes, options);
  for (const std::string& name : components)
    edits.emplace_back((location / name).as_folder(), changes_for(name, components, changes),
                       options);
  for (const MetadataEdit& edit : edits) edit.check_current();
  if (components.empty()) return edits.front().commit();
  for (MetadataEdit& edit : edits) edit.commit();
  return open_model_at(location, {}).checkpoint.metadata.value_or(Metadata());
}

}  // namespace tensorkeep
