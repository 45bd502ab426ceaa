#include "core/platform/program.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <optional>
#include <system_error>

#include "core/platform/file.hpp"
#include "core/platform/system_calls_linux.hpp"

namespace tensorkeep::platform {
namespace {

constexpr int program_poll_milliseconds = 5;

class RunningProgram {
 public:
  RunningProgram(std::vector<std::string> arguments, const File& output) {
    std::vector<char*> pointers(arguments.size() + 1);
    for (std::size_t at = 0; at < arguments.size(); ++at) pointers[at] = arguments[at].data();
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t signals;
    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_init(&attributes);
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(&attributes, &signals);
    sigaddset(&signals, SIGPIPE);  // which Python ignores
    posix_spawnattr_setsigdefault(&attributes, &signals);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    int error = posix_spawn_file_actions_adddup2(&actions, output.handle(), STDOUT_FILENO);
    if (error == 0)
      error = posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    if (error == 0)
      error = posix_spawnp(&id_, pointers[0], &actions, &attributes, pointers.data(), environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    if (error != 0) throw std::system_error(error, std::generic_category());
  }
  RunningProgram(const RunningProgram&) = delete;
  RunningProgram& operator=(const RunningProgram&) = delete;

  ~RunningProgram() {
    if (outcome()) return;
    ::kill(id_, SIGKILL);
    retry_interrupted([&] { return ::waitpid(id_, nullptr, 0); });
  }

  /// Whether it succeeded; nothing while it runs.
  std::optional<bool> outcome() {
    // A program that ignores SIGCHLD never learns the status, which then stays 0.
    if (int status = 0; !outcome_ && ::waitpid(id_, &status, WNOHANG) != 0) outcome_ = status == 0;
    return outcome_;
  }

 private:
  pid_t id_ = 0;
  std::optional<bool> outcome_;
};

}  // namespace

ProgramResult run_program(const std::vector<std::string>& arguments, std::size_t most_bytes,
                          const std::function<void()>& on_wait) {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) throw std::system_error(errno, std::generic_category());
  const File reading(ends[0]);
  // It stays open, so the pipe never ends. The program's exit is what counts, since it may leave an
  // agent running that holds the pipe too.
  const File writing(ends[1]);
  RunningProgram program(arguments, writing);
  ProgramResult result;
  while (result.output.size() <= most_bytes) {
    const std::optional<bool> outcome = program.outcome();
    pollfd ready{.fd = reading.handle(), .events = POLLIN};
    const int count = ::poll(&ready, 1, outcome ? 0 : program_poll_milliseconds);
    if (count > 0) {
      std::array<char, 4096> piece{};
      const ssize_t size = ::read(reading.handle(), piece.data(), piece.size());
      if (size > 0) result.output.append(piece.data(), static_cast<std::size_t>(size));
    } else if (count == 0 && outcome) {
      result.has_succeeded = *outcome;
      break;
    }
    on_wait();
  }
  return result;
}

}  // namespace tensorkeep::platform
