#include "core/io/folder_claim.hpp"

#include <cerrno>
#include <chrono>
#include <thread>
#include <utility>

#include "core/io/checked_calls.hpp"
#include "core/io/local_store.hpp"
#include "core/platform/threads.hpp"
#include "tensorkeep/error.hpp"

namespace tensorkeep {

namespace fs = std::filesystem;

std::shared_ptr<const FolderClaim> FolderClaim::take(const fs::path& path,
                                                     const OutputOptions& options,
                                                     std::shared_ptr<const FolderClaim> around) {
  auto& taken = platform::of_this_thread<std::vector<std::weak_ptr<const FolderClaim>>>();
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
}

void FolderClaim::make(const fs::path& path, bool durable) {
  for (fs::path level = path; level.has_relative_path() && !platform::status_of(level);
       level = level.parent_path()) {
    if (level.has_filename()) made_.push_back(level);
  }
  if (!platform::make_folders(path)) throw Error::from_errno(errno, "make the folder");
  if (!durable) return;
  for (const fs::path& level : made_) flush_directory(level.parent_path());
}

void FolderClaim::lock(const fs::path& path, const OutputOptions& options) {
  while (!lock_.try_take(path)) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    if (options.on_wait) options.on_wait();
  }
}

}  // namespace tensorkeep
