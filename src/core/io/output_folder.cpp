#include "core/io/output_folder.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/io/atomic_output.hpp"
#include "core/io/descriptor.hpp"
#include "core/io/system_calls.hpp"

namespace tensorkeep {
namespace {

namespace fs = std::filesystem;

class LocalOutputFolder final : public OutputFolder {
 public:
  LocalOutputFolder(const fs::path& path, FileOutputOptions options);
  ~LocalOutputFolder() override;

  bool is_exclusive() const override { return true; }
  const Folder& files() const override { return *files_; }
  bool has(const std::string& name) const override;
  std::unique_ptr<Output> create(const std::string& name, const std::string& like) const override {
    return create(name, like, options_);
  }
  std::unique_ptr<Output> create_small(const std::string& name) const override {
    return create(name, name, {.durable = options_.durable});
  }
  bool try_link(const std::string& from, const std::string& to) const override;
  void remove(const std::string& name) const override;
  void flush() const override;

 private:
  void make();
  void lock();
  void remove_if_unused() const;
  std::unique_ptr<Output> create(const std::string& name, const std::string& like,
                                 FileOutputOptions options) const;

  fs::path path_;
  FileOutputOptions options_;
  std::shared_ptr<const Folder> files_;
  /// Innermost first.
  std::vector<fs::path> made_;
  Descriptor lock_;
};

LocalOutputFolder::LocalOutputFolder(const fs::path& path, FileOutputOptions options)
    : options_(std::move(options)) {
  check_path(path);
  std::error_code status;
  // Absolute, so that a change of directory during the save cannot move it.
  path_ = fs::absolute(path, status);
  if (status) throw Error::from_errno(ENOENT, "save");
  files_ = local_folder(path_);
  try {
    make();
    lock();
  } catch (...) {
    remove_if_unused();
    throw;
  }
}

LocalOutputFolder::~LocalOutputFolder() {
  remove_if_unused();
  // Closing would not do: a process forked meanwhile shares the lock.
  if (lock_) ::flock(lock_.get(), LOCK_UN);
}

void LocalOutputFolder::make() {
  std::error_code status;
  for (fs::path level = path_; level.has_relative_path() && !fs::exists(level, status);
       level = level.parent_path()) {
    if (level.has_filename()) made_.push_back(level);
  }
  fs::create_directories(path_, status);
  if (status) throw Error::from_errno(status.value(), "make the folder");
  if (!options_.durable) return;
  for (const fs::path& level : made_) flush_directory(level.parent_path());
}

void LocalOutputFolder::lock() {
  constexpr int milliseconds = 20;
  lock_ = Descriptor::try_open(path_, O_RDONLY | O_DIRECTORY);
  while (lock_ && ::flock(lock_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    ::poll(nullptr, 0, milliseconds);
    if (options_.on_wait) options_.on_wait();
  }
}

void LocalOutputFolder::remove_if_unused() const {
  for (const fs::path& level : made_) ::rmdir(level.c_str());
}

bool LocalOutputFolder::has(const std::string& name) const {
  struct stat info{};
  return ::lstat((path_ / name).c_str(), &info) == 0 || errno != ENOENT;
}

std::unique_ptr<Output> LocalOutputFolder::create(const std::string& name, const std::string& like,
                                                  FileOutputOptions options) const {
  SaveTarget target{.path = path_ / name};
  if (struct stat info{}; ::stat((path_ / like).c_str(), &info) == 0 && S_ISREG(info.st_mode)) {
    target.existing = info;
  }
  return std::make_unique<AtomicOutput>(std::move(target), std::move(options));
}

bool LocalOutputFolder::try_link(const std::string& from, const std::string& to) const {
  const fs::path existing = path_ / from;
  const fs::path added = path_ / to;
  return retry_interrupted([&] { return sys().link(existing.c_str(), added.c_str()); }) == 0;
}

void LocalOutputFolder::remove(const std::string& name) const {
  const fs::path file = path_ / name;
  if (retry_interrupted([&] { return sys().unlink(file.c_str()); }) == 0 || errno == ENOENT) return;
  const int number = errno;
  throw Error::from_errno(number, "remove the old " + quote(name));
}

void LocalOutputFolder::flush() const {
  if (options_.durable) flush_directory(path_);
}

}  // namespace

void OutputFolder::write(const std::string& name, std::string_view content) const {
  const auto output = create_small(name);
  output->prepare(content.size());
  output->write(0, std::as_bytes(std::span(content)));
  output->commit();
}

bool OutputFolder::try_remove(const std::string& name) const {
  try {
    remove(name);
    return true;
  } catch (const Error&) {
    return false;
  }
}

std::unique_ptr<OutputFolder> local_output_folder(const fs::path& path, FileOutputOptions options) {
  return std::make_unique<LocalOutputFolder>(path, std::move(options));
}

}  // namespace tensorkeep
