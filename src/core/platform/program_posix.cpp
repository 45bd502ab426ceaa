#include "core/platform/program.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <optional>
#include <system_error>

#include "core/platform/file.hpp"
#include "core/platform/spawn_posix.hpp"
#include "core/platform/system_calls.hpp"

#ifdef __APPLE__
#include <crt_externs.h>
#define environ (*_NSGetEnviron())  // a library has no other way to it
#endif

namespace tensorkeep::platform {
namespace {

constexpr int program_poll_milliseconds = 5;

bool open_pipe(std::array<int, 2>& ends) {
#ifdef __APPLE__  // it has no `pipe2`
  if (::pipe(ends.data()) != 0) return false;
  for (const int end : ends) ::fcntl(end, F_SETFD, FD_CLOEXEC);
  return true;
#else
  return ::pipe2(ends.data(), O_CLOEXEC) == 0;
#endif
}

class RunningProgram {
 public:
  RunningProgram(const std::vector<std::string>& arguments, const File& output) {
    Spawn spawn(SIGPIPE, 0);  // Python ignores that signal
    spawn.pass(output.handle(), STDOUT_FILENO);
    spawn.open_to_read("/dev/null", STDIN_FILENO);
    id_ = spawn.start(arguments.front(), arguments, environ);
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
  if (!open_pipe(ends)) throw std::system_error(errno, std::generic_category());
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
