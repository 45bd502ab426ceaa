#include "core/io/folder_claim.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/file.h>
#include <unistd.h>

#include <utility>

#include "core/io/local_store.hpp"
#include "tensorkeep/error.hpp"

namespace tensorkeep {

namespace fs = std::filesystem;

std::shared_ptr<const FolderClaim> FolderClaim::take(const fs::path& path,
                                                     const OutputOptions& options,
                                                     std::shared_ptr<const FolderClaim> around) {
  thread_local std::vector<std::weak_ptr<const FolderClaim>> taken;
  std::erase_if(taken, [](const auto& each) { return each.expired(); });
  auto claim = std::make_shared<FolderClaim>();
  claim->around_ = std::move(around);
  claim->make(path, options.durable);
  claim->identity_ = LocalStore().identity(path);
  for (const auto& each : taken) {
    if (auto held = each.lock(); held && held->identity_ == claim->identity_) return held;
  }
  claim->lock(path, options);
  taken.emplace_back(claim);
  return claim;
}

FolderClaim::~FolderClaim() {
  for (const fs::path& level : made_) ::rmdir(level.c_str());
  // Closing would not do: a process forked meanwhile shares the lock.
  if (lock_) ::flock(lock_.get(), LOCK_UN);
}

void FolderClaim::make(const fs::path& path, bool durable) {
  std::error_code status;
  for (fs::path level = path; level.has_relative_path() && !fs::exists(level, status);
       level = level.parent_path()) {
    if (level.has_filename()) made_.push_back(level);
  }
  fs::create_directories(path, status);
  if (status) throw Error::from_errno(status.value(), "make the folder");
  if (!durable) return;
  for (const fs::path& level : made_) flush_directory(level.parent_path());
}

void FolderClaim::lock(const fs::path& path, const OutputOptions& options) {
  constexpr int milliseconds = 20;
  lock_ = Descriptor::try_open(path, O_RDONLY | O_DIRECTORY);
  while (lock_ && ::flock(lock_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    ::poll(nullptr, 0, milliseconds);
    if (options.on_wait) options.on_wait();
  }
}

}  // namespace tensorkeep
