#pragma once

#include <fcntl.h>
#include <spawn.h>

#include <csignal>
#include <string>
#include <system_error>
#include <vector>

namespace tensorkeep::platform {

/// How a program is to be started. Every failure throws `std::system_error`.
class Spawn {
 public:
  /// No signal is blocked in it, and `restored_signal` has its default action.
  Spawn(int restored_signal, short flags) {
    posix_spawn_file_actions_init(&actions_);
    posix_spawnattr_init(&attributes_);
    sigset_t signals;
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(&attributes_, &signals);
    sigaddset(&signals, restored_signal);
    posix_spawnattr_setsigdefault(&attributes_, &signals);
    posix_spawnattr_setflags(
        &attributes_, static_cast<short>(POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | flags));
  }
  Spawn(const Spawn&) = delete;
  Spawn& operator=(const Spawn&) = delete;
  ~Spawn() {
    posix_spawnattr_destroy(&attributes_);
    posix_spawn_file_actions_destroy(&actions_);
  }

  void pass(int ours, int theirs) {
    check(posix_spawn_file_actions_adddup2(&actions_, ours, theirs));
  }
  void open_to_read(const char* path, int theirs) {
    check(posix_spawn_file_actions_addopen(&actions_, theirs, path, O_RDONLY, 0));
  }

  /// A `program` with no slash is looked for on the `PATH`.
  pid_t start(const std::string& program, std::vector<std::string> arguments,
              char* const* environment) const {
    std::vector<char*> pointers(arguments.size() + 1);
    for (std::size_t at = 0; at < arguments.size(); ++at) pointers[at] = arguments[at].data();
    pid_t id = 0;
    check(
        posix_spawnp(&id, program.c_str(), &actions_, &attributes_, pointers.data(), environment));
    return id;
  }

 private:
  static void check(int error) {
    if (error != 0) throw std::system_error(error, std::generic_category());
  }

  posix_spawn_file_actions_t actions_{};
  posix_spawnattr_t attributes_{};
};

}  // namespace tensorkeep::platform
