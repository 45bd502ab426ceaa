#include "base/pending_checks.hpp"

#include <utility>
#include <vector>

#include "base/workers.hpp"

namespace tensorkeep {
namespace {

thread_local PendingChecks* current = nullptr;

}  // namespace

PendingChecks::Scope::Scope(PendingChecks& checks) : outer_(std::exchange(current, &checks)) {}

PendingChecks::Scope::~Scope() { current = outer_; }

void PendingChecks::add(const void* key, std::function<void()> check) {
  if (current == nullptr) return check();
  const std::scoped_lock lock(current->mutex_);
  current->checks_.try_emplace(key, std::move(check));
}

void PendingChecks::withdraw(const void* key) {
  if (current == nullptr) return;
  const std::scoped_lock lock(current->mutex_);
  current->checks_.erase(key);
}

void PendingChecks::run(unsigned threads) {
  if (checks_.empty()) return;
  std::vector<const std::function<void()>*> all;
  all.reserve(checks_.size());
  for (const auto& entry : checks_) all.push_back(&entry.second);
  for_each_index(all.size(), worker_count(threads, 0), [&](std::size_t at) { (*all[at])(); });
}

}  // namespace tensorkeep
