#include <cerrno>
#include <utility>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/io/atomic_output.hpp"
#include "core/io/checked_calls.hpp"
#include "core/io/file_names.hpp"
#include "core/io/folder_claim.hpp"
#include "core/io/output_folder.hpp"
#include "core/io/written_names.hpp"

namespace tensorkeep {
namespace {

namespace fs = std::filesystem;

class LocalOutputFolder final : public OutputFolder {
 public:
  /// `path` is absolute, so that a change of directory during the save cannot move it.
  LocalOutputFolder(Location location, fs::path path, OutputOptions options,
                    std::shared_ptr<const FolderClaim> around,
                    std::shared_ptr<WrittenNames> written)
      : location_(std::move(location)),
        path_(std::move(path)),
        options_(std::move(options)),
        files_(local_folder(path_)),
        claim_(FolderClaim::take(path_, options_, std::move(around))),
        written_(std::move(written)) {}

  const Location& location() const override { return location_; }
  bool is_exclusive() const override { return true; }
  const Folder& files() const override { return *files_; }
  bool has(const std::string& name) const override;
  std::unique_ptr<Output> create(const std::string& name, const std::string& like) const override {
    return create(name, like, {.durable = options_.durable, .whole_pages = true});
  }
  bool try_link(const std::string& from, const std::string& to) const override;
  void remove(const std::string& name) const override;
  void flush() const override;

 private:
  std::unique_ptr<Output> create_small(const std::string& name) const override {
    return create(name, name, {.durable = options_.durable});
  }
  std::shared_ptr<OutputFolder> child(const std::string& name) const override {
    fs::path inner = path_inside(path_, name);
    written_->add(path_, name);
    return std::make_shared<LocalOutputFolder>(location_ / name, std::move(inner), options_, claim_,
                                               written_);
  }
  std::unique_ptr<Output> create(const std::string& name, const std::string& like,
                                 OutputOptions options) const;

  Location location_;
  fs::path path_;
  OutputOptions options_;
  std::shared_ptr<const Folder> files_;
  std::shared_ptr<const FolderClaim> claim_;
  /// Shared with its subfolders.
  std::shared_ptr<WrittenNames> written_;
};

bool LocalOutputFolder::has(const std::string& name) const {
  const fs::path file = path_inside(path_, name);
  return platform::status_without_following(file) || errno != ENOENT;
}

std::unique_ptr<Output> LocalOutputFolder::create(const std::string& name, const std::string& like,
                                                  OutputOptions options) const {
  SaveTarget target{.path = path_inside(path_, name)};
  written_->add(path_, name);
  const auto model = platform::status_of(path_inside(path_, like));
  if (model && model->kind == platform::FileKind::regular) target.existing = model;
  const auto is_folder = [](const std::optional<platform::FileStatus>& status) {
    return status && status->kind == platform::FileKind::folder;
  };
  // Otherwise only the commit would find out.
  if (is_folder(model) && is_folder(platform::status_without_following(target.path)))
    throw Error::from_errno(EISDIR, "save").in_file((location_ / name).text());
  return std::make_unique<AtomicOutput>(std::move(target), std::move(options));
}

bool LocalOutputFolder::try_link(const std::string& from, const std::string& to) const {
  return platform::add_name(path_inside(path_, from), path_inside(path_, to));
}

void LocalOutputFolder::remove(const std::string& name) const {
  const fs::path file = path_inside(path_, name);
  if (platform::remove_file(file) || errno == ENOENT) return;
  const int number = errno;
  throw Error::from_errno(number, "remove the old " + quote(name));
}

void LocalOutputFolder::flush() const {
  if (options_.durable) flush_directory(path_);
}

}  // namespace

std::shared_ptr<OutputFolder> local_output_folder(const Location& folder, OutputOptions options) {
  const fs::path given = folder.path();
  check_path(given);
  auto path = platform::absolute_path(given);
  if (!path) throw Error::from_errno(ENOENT, "save");
  return std::make_shared<LocalOutputFolder>(folder, std::move(*path), std::move(options), nullptr,
                                             std::make_shared<WrittenNames>());
}

}  // namespace tensorkeep
