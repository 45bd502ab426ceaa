#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>

namespace tensorkeep {

/// A checksum covers a whole tensor, and a transfer reads it in parts. So during a transfer, a part
/// leaves its check here, and what the other parts do not complete is completed at the end.
class PendingChecks {
 public:
  struct Check {
    virtual ~Check() = default;
    virtual void finish() = 0;
  };
  using Make = std::function<std::shared_ptr<Check>()>;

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

  static bool is_in_scope();
  /// The check that waits under `key` in this thread's scope, which it must have.
  static std::shared_ptr<Check> find_or_add(const void* key, const Make& make);
  static void withdraw(const void* key);

  /// Called once every scope has ended.
  void run(unsigned threads);

 private:
  std::mutex mutex_;
  std::map<const void*, std::shared_ptr<Check>> checks_;
};

}  // namespace tensorkeep
