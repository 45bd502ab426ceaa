#include "io/output_folder.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "io/atomic_output.hpp"
#include "io/system_calls.hpp"

namespace tensorkeep {

namespace fs = std::filesystem;

OutputFolder::OutputFolder(const fs::path& path, FileOutputOptions options)
    : options_(std::move(options)) {
  check_path(path);
  std::error_code status;
  // Absolute, so that a change of directory during the save cannot move it.
  path_ = fs::absolute(path, status);
  if (status) throw Error::from_errno(ENOENT, "save");
  try {
    make();
    lock();
  } catch (...) {
    remove_if_unused();
    throw;
  }
}

OutputFolder::~OutputFolder() {
  remove_if_unused();
  // Closing would not do: a process forked meanwhile shares the lock.
  if (lock_) ::flock(lock_.get(), LOCK_UN);
}

void OutputFolder::make() {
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

void OutputFolder::lock() {
  constexpr int milliseconds = 20;
  lock_ = Descriptor::try_open(path_, O_RDONLY | O_DIRECTORY);
  while (lock_ && ::flock(lock_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    ::poll(nullptr, 0, milliseconds);
    if (options_.on_wait) options_.on_wait();
  }
}

void OutputFolder::remove_if_unused() const {
  for (const fs::path& level : made_) ::rmdir(level.c_str());
}

bool OutputFolder::has(const std::string& name) const {
  struct stat info{};
  return ::lstat((path_ / name).c_str(), &info) == 0 || errno != ENOENT;
}

std::unique_ptr<Output> OutputFolder::create(const std::string& name,
                                             const std::string& like) const {
  return create(name, like, options_);
}

std::unique_ptr<Output> OutputFolder::create(const std::string& name, const std::string& like,
                                             FileOutputOptions options) const {
  SaveTarget target{.path = path_ / name};
  if (struct stat info{}; ::stat((path_ / like).c_str(), &info) == 0 && S_ISREG(info.st_mode)) {
    target.existing = info;
  }
  return std::make_unique<AtomicOutput>(std::move(target), std::move(options));
}

void OutputFolder::write(const std::string& name, std::string_view content) const {
  const auto output = create(name, name, {.durable = options_.durable});
  output->prepare(content.size());
  output->write(0, std::as_bytes(std::span(content)));
  output->commit();
}

bool OutputFolder::try_link(const std::string& from, const std::string& to) const {
  const fs::path existing = path_ / from;
  const fs::path added = path_ / to;
  return retry_interrupted([&] { return sys().link(existing.c_str(), added.c_str()); }) == 0;
}

bool OutputFolder::try_remove(const std::string& name) const {
  const fs::path file = path_ / name;
  return retry_interrupted([&] { return sys().unlink(file.c_str()); }) == 0 || errno == ENOENT;
}

void OutputFolder::remove(const std::string& name) const {
  if (try_remove(name)) return;
  const int number = errno;
  throw Error::from_errno(number, "remove the old " + quote(name));
}

void OutputFolder::flush() const {
  if (options_.durable) flush_directory(path_);
}

std::vector<std::string> list_folder(const fs::path& path) {
  std::vector<std::string> names;
  std::error_code status;
  for (fs::directory_iterator entry(path, status); !status && entry != fs::directory_iterator();
       entry.increment(status)) {
    names.push_back(entry->path().filename());
  }
  if (status) throw Error::from_errno(status.value(), "list the folder").in_file(path.native());
  std::ranges::sort(names);
  return names;
}

}  // namespace tensorkeep
