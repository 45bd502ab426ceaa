#include "core/base/pending_checks.hpp"

#include <utility>
#include <vector>

#include "core/base/workers.hpp"

namespace tensorkeep {
namespace {

thread_local PendingChecks* current = nullptr;

}  // namespace

PendingChecks::Scope::Scope(PendingChecks& checks) : outer_(std::exchange(current, &checks)) {}

PendingChecks::Scope::~Scope() { current = outer_; }

bool PendingChecks::is_in_scope() { return current != nullptr; }

std::shared_ptr<PendingChecks::Check> PendingChecks::find_or_add(const void* key,
                                                                 const Make& make) {
  const std::scoped_lock lock(current->mutex_);
  const auto found = current->checks_.find(key);
  return (found != current->checks_.end() ? found : current->checks_.emplace(key, make()).first)
      ->second;
}

void PendingChecks::withdraw(const void* key) {
  const std::scoped_lock lock(current->mutex_);
  current->checks_.erase(key);
}

void PendingChecks::run(unsigned threads) {
  if (checks_.empty()) return;
  std::vector<Check*> all;
  all.reserve(checks_.size());
  for (const auto& entry : checks_) all.push_back(entry.second.get());
  for_each_index(all.size(), worker_count(threads, 0), [&](std::size_t at) { all[at]->finish(); });
}

}  // namespace tensorkeep
