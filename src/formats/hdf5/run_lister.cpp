#include "formats/hdf5/run_lister.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <system_error>

#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "core/io/descriptor.hpp"
#include "core/io/read_text.hpp"
#include "formats/hdf5/protocol.hpp"

// The program itself. Its pages are not touched until an HDF5 file is opened.
asm(".pushsection .rodata\n"
    "tensorkeep_lister_start: .incbin \"" TENSORKEEP_LISTER
    "\"\n"
    "tensorkeep_lister_end:\n"
    ".popsection");
extern "C" [[gnu::visibility("hidden")]] const char tensorkeep_lister_start[];
extern "C" [[gnu::visibility("hidden")]] const char tensorkeep_lister_end[];

namespace tensorkeep::hdf5 {
namespace {

constexpr std::uint64_t max_listing_bytes = 256 * mib;
constexpr timeval max_silence{.tv_sec = 120};

[[noreturn]] void fail_to_start(int number) {
  fail(ErrorCode::unavailable,
       "cannot start the process that lists HDF5 files: {}. It needs /proc, and leave to run a "
       "program from memory (vm.memfd_noexec below 2)",
       std::generic_category().message(number));
}

Descriptor write_program() {
  constexpr unsigned executable = 0x10;  // MFD_EXEC, which Linux before 6.3 rejects
  Descriptor file(memfd_create("tensorkeep-hdf5", MFD_CLOEXEC | executable));
  if (!file) file = Descriptor(memfd_create("tensorkeep-hdf5", MFD_CLOEXEC));
  if (!file) fail_to_start(errno);
  for (const char* at = tensorkeep_lister_start; at != tensorkeep_lister_end;) {
    const ssize_t count = write(file.get(), at, tensorkeep_lister_end - at);
    if (count < 0 && errno != EINTR) fail_to_start(errno);
    at += std::max<ssize_t>(count, 0);
  }
  return file;
}

pid_t spawn(const Descriptor& program, int input) {
  const std::string path = program.proc_path();
  std::string name = "tensorkeep-hdf5";
  const std::array<char*, 2> arguments{name.data(), nullptr};
  const std::array<char*, 1> environment{nullptr};
  posix_spawn_file_actions_t actions;
  posix_spawnattr_t attributes;
  sigset_t signals;
  posix_spawn_file_actions_init(&actions);
  posix_spawnattr_init(&attributes);
  // Its time limits are signals. In a group of its own, it is not hit by Ctrl-C.
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigaddset(&signals, SIGPROF);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETPGROUP);
  pid_t pid = 0;
  int error = posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
  if (error == 0) {
    error = posix_spawn(&pid, path.c_str(), &actions, &attributes, arguments.data(),
                        environment.data());
  }
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) fail_to_start(error);
  return pid;
}

/// The running lister, which does not outlive this object.
class Child {
 public:
  Child() {
    Descriptor theirs, program;
    // Ours must not take the place of a closed standard stream, to which a thread may still print.
    // Stand-ins that cannot be written fill those places, unless another thread frees one.
    do {
      std::array<Descriptor, STDERR_FILENO + 1> stand_ins;
      for (Descriptor& each : stand_ins) each = Descriptor::try_open("/", O_PATH);
      std::array<int, 2> ends{};
      if (!stand_ins.back() || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
        fail_to_start(errno);
      socket_ = Descriptor(ends[0]);
      theirs = Descriptor(ends[1]);
      program = write_program();
    } while (std::min({socket_.get(), theirs.get(), program.get()}) <= STDERR_FILENO);
    for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO})
      setsockopt(socket_.get(), SOL_SOCKET, option, &max_silence, sizeof max_silence);
    pid_ = spawn(program, theirs.get());
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() { stop(); }

  void send(const void* bytes, std::size_t size) {
    for (const auto* at = static_cast<const char*>(bytes); size > 0;) {
      const std::size_t count = moved(::send(socket_.get(), at, size, MSG_NOSIGNAL));
      at += count;
      size -= count;
    }
  }

  void receive(void* out, std::size_t size) {
    for (auto* at = static_cast<char*>(out); size > 0;) {
      const std::size_t count = moved(recv(socket_.get(), at, size, 0));
      at += count;
      size -= count;
    }
  }

 private:
  std::size_t moved(ssize_t result) {
    if (result > 0) return result;
    if (result < 0 && errno == EINTR) return 0;
    const int status = stop();
    const int signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
    fail_damaged("libhdf5 {} while listing it in a separate process, so it is probably damaged",
                 signal == SIGPROF || signal == SIGKILL ? "ran out of time" : "crashed");
  }

  int stop() {
    int status = 0;
    if (pid_ == 0) return status;
    // A program that ignores SIGCHLD has no dead children, and the id may be another's by now.
    if (waitpid(pid_, &status, WNOHANG) == 0) {
      kill(pid_, SIGKILL);
      while (waitpid(pid_, &status, 0) < 0 && errno == EINTR) {
      }
    }
    pid_ = 0;
    return status;
  }

  Descriptor socket_;
  pid_t pid_ = 0;
};

[[noreturn]] void fail_too_large() {
  fail(ErrorCode::limit_exceeded,
       "its list of groups and datasets takes too much memory. If it is not damaged, copy the "
       "weights into a file of their own");
}

[[noreturn]] void fail_cut_off(const Source& source, std::string_view detail) {
  const auto promised = parse_count(detail.substr(detail.rfind(' ') + 1));
  fail_damaged("it is truncated: it has {} bytes{}", with_commas(source.size()),
               promised ? " of " + with_commas(*promised) : "");
}

}  // namespace

std::string run_lister(const Source& source) {
  const std::uint64_t size = source.size();
  Child child;
  child.send(&size, sizeof size);
  Message message;
  // Its cache is small, so it reads some parts many times.
  std::uint64_t allowance = 64 * std::min(size, std::uint64_t{1} << 56) + 1024 * mib;
  for (;;) {
    child.receive(&message, sizeof message);
    if (message.say != static_cast<std::uint64_t>(Say::read)) break;
    if (!fits(message.offset, message.size, size) || message.size > allowance)
      fail_damaged("its structure leads in circles");
    allowance -= message.size;
    for (std::uint64_t done = 0; done < message.size; done += mib) {
      const std::string bytes =
          peek(source, message.offset + done, std::min(mib, message.size - done));
      child.send(bytes.data(), bytes.size());
    }
  }
  if (message.size > max_listing_bytes) fail_too_large();
  std::string text(message.size, '\0');
  child.receive(text.data(), text.size());
  switch (static_cast<Say>(message.say)) {
    case Say::listing:
      return text;
    case Say::cut_off:
      fail_cut_off(source, text);
    case Say::out_of_memory:
      fail_too_large();
    default:
      fail_damaged("it is damaged at {}", abbreviate(text, 300));
  }
}

}  // namespace tensorkeep::hdf5
