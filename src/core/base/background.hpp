#pragma once

#include <condition_variable>
#include <cstddef>
#include <functional>
#include <list>
#include <mutex>
#include <vector>

#include "core/platform/threads.hpp"

namespace tensorkeep {

/// The process's threads for reading ahead of a caller. They start when there is a task, and end
/// soon after the last. None may start at all, so nothing may wait for a task that has not begun.
///
/// One lock guards this and the state of every errand. Nothing slow, and nothing that may take
/// Python's GIL, is done or destroyed under it.
class Background {
 public:
  using Lock = std::unique_lock<std::mutex>;
  /// Runs, and is destroyed, without the lock. It does not throw.
  using Task = std::function<void()>;

  class Errand {
   public:
    virtual ~Errand() = default;
    virtual bool has_task() const = 0;
    /// False if it will have no task until it is added again.
    virtual bool has_work_left() const = 0;
    virtual Task take_task() = 0;

    /// How many of its tasks are under way.
    unsigned running = 0;

   private:
    friend Background;
    bool is_listed_ = false;
  };

  static Background& get();

  /// Whether this thread is inside a task, where waiting for tasks could be waiting for itself. A
  /// task that reads from Python can run any finaliser.
  static bool is_in_task();
  /// False near a limit on address space.
  static bool has_room_for_threads();

  Lock lock() { return Lock(mutex_); }

  // These need the lock.
  /// For whenever it gets new work. It is forgotten when it has none left.
  void add(Errand& errand);
  /// None of its tasks may be running.
  void remove(Errand& errand);
  /// Gets a thread to look for tasks, if there are any.
  void wake();
  /// Runs a task of `errand` on this thread.
  void run(Lock& lock, Errand& errand, Task task);
  /// Waits until a task ends or `notify` is called, or for `interruption_milliseconds`.
  void wait(Lock& lock);
  void notify() { progressed_.notify_all(); }

  /// Ends the threads that have nothing to do, and waits for them.
  void dismiss_idle();
  /// For the end of the process: cancels the waits of the tasks under way, ends every thread, and
  /// starts no more.
  void stop();

 private:
  using Threads = std::list<platform::Thread>;

  Errand* next_errand();
  void serve(Threads::iterator self);
  /// Null if the thread should end.
  Errand* await_task(Lock& lock);

  std::mutex mutex_;
  std::condition_variable has_work_;
  std::condition_variable progressed_;
  std::vector<Errand*> errands_;
  /// Errands take turns.
  std::size_t turn_ = 0;
  Threads threads_;
  /// Each thread that ends joins the one that ended before it.
  platform::Thread last_ended_;
  /// With those that are only starting.
  unsigned idle_ = 0;
  unsigned dismissals_ = 0;
  bool is_stopped_ = false;
};

}  // namespace tensorkeep
