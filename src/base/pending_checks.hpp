#pragma once

#include <functional>
#include <map>
#include <mutex>

namespace tensorkeep {

/// A checksum covers a whole tensor, and a transfer reads it in parts. So during a transfer, a part
/// leaves its check here, and what the other parts do not complete is completed at the end.
class PendingChecks {
 public:
  /// While it lives, this thread's checks wait in `checks`.
  class Scope {
   public:
    explicit Scope(PendingChecks& checks);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    PendingChecks* outer_;
  };

  /// Outside any scope, `check` runs at once. `key` tells checks apart.
  static void add(const void* key, std::function<void()> check);
  static void withdraw(const void* key);

  /// Called once every scope has ended.
  void run(unsigned threads);

 private:
  std::mutex mutex_;
  std::map<const void*, std::function<void()>> checks_;
};

}  // namespace tensorkeep
