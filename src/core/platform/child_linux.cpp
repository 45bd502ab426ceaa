#include "core/platform/child.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <string>
#include <system_error>

#include "core/platform/spawn_posix.hpp"
#include "core/platform/system_calls.hpp"

namespace tensorkeep::platform {
namespace {

[[noreturn]] void fail_to_start(int number) {
  throw std::system_error(number, std::generic_category());
}

File write_program(const char* name, std::span<const char> program) {
  constexpr unsigned executable = 0x10;  // MFD_EXEC, which Linux before 6.3 rejects
  File file(::memfd_create(name, MFD_CLOEXEC | executable));
  if (!file) file = File(::memfd_create(name, MFD_CLOEXEC));
  if (!file) fail_to_start(errno);
  while (!program.empty()) {
    const ssize_t count =
        retry_interrupted([&] { return ::write(file.handle(), program.data(), program.size()); });
    if (count < 0) fail_to_start(errno);
    program = program.subspan(static_cast<std::size_t>(count));
  }
  return file;
}

pid_t spawn(const char* name, const File& program, int input) {
  // Its time limits are signals. In a group of its own, it is not hit by Ctrl-C.
  Spawn spawn(SIGPROF, POSIX_SPAWN_SETPGROUP);
  spawn.pass(input, STDIN_FILENO);
  const std::array<char*, 1> environment{nullptr};
  return spawn.start("/proc/self/fd/" + std::to_string(program.handle()), {name},
                     environment.data());
}

/// Repeats `move`, which is given the count so far, until `size` bytes have moved.
template <class Move>
bool move_all(std::size_t size, const Move& move) {
  for (std::size_t done = 0; done < size;) {
    const ssize_t count = retry_interrupted([&] { return move(done); });
    if (count <= 0) return false;
    done += static_cast<std::size_t>(count);
  }
  return true;
}

}  // namespace

Child::Child(const char* name, std::span<const char> program, int patience_seconds) {
  File theirs;
  File written;
  // Ours must not take the place of a closed standard stream, to which a thread may still print.
  // Stand-ins that cannot be written fill those places, unless another thread frees one.
  do {
    std::array<File, STDERR_FILENO + 1> stand_ins;
    for (File& each : stand_ins) each = File(sys().open("/", O_PATH | O_CLOEXEC, 0));
    std::array<int, 2> ends{};
    if (!stand_ins.back() || ::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
      fail_to_start(errno);
    socket_ = File(ends[0]);
    theirs = File(ends[1]);
    written = write_program(name, program);
  } while (std::min({socket_.handle(), theirs.handle(), written.handle()}) <= STDERR_FILENO);
  const timeval patience{.tv_sec = patience_seconds};
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO})
    ::setsockopt(socket_.handle(), SOL_SOCKET, option, &patience, sizeof patience);
  id_ = spawn(name, written, theirs.handle());
}

bool Child::send(const void* bytes, std::size_t size) const {
  return move_all(size, [&](std::size_t done) {
    return ::send(socket_.handle(), static_cast<const char*>(bytes) + done, size - done,
                  MSG_NOSIGNAL);
  });
}

bool Child::receive(void* out, std::size_t size) const {
  return move_all(size, [&](std::size_t done) {
    return ::recv(socket_.handle(), static_cast<char*>(out) + done, size - done, 0);
  });
}

bool Child::stop() {
  if (id_ == 0) return false;
  int status = 0;
  // A program that ignores SIGCHLD has no dead children, and the id may be another's by now.
  if (::waitpid(id_, &status, WNOHANG) == 0) {
    ::kill(id_, SIGKILL);
    retry_interrupted([&] { return ::waitpid(id_, &status, 0); });
  }
  id_ = 0;
  return WIFSIGNALED(status) && (WTERMSIG(status) == SIGPROF || WTERMSIG(status) == SIGKILL);
}

}  // namespace tensorkeep::platform
