#include "core/io/folder_claim.hpp"

#include <chrono>
#include <thread>
#include <utility>

#include "core/io/checked_calls.hpp"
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
  for (const fs::path& level : made_) platform::remove_empty_folder(level);
  // Closing would not do: a process forked meanwhile shares the lock.
  if (lock_) lock_.unlock();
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
  lock_ = platform::File::open_folder(path);
  while (lock_ && lock_.is_locked_out()) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    if (options.on_wait) options.on_wait();
  }
}

}  // namespace tensorkeep
