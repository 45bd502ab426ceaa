#include "core/platform/confined.hpp"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

#include <algorithm>

namespace tensorkeep::platform {
namespace {

void limit(int resource, rlim_t most) {
  rlimit now{};
  getrlimit(resource, &now);
  now.rlim_cur = now.rlim_max = std::min(now.rlim_max, most);
  if (setrlimit(resource, &now) != 0) _exit(1);
}

}  // namespace

void receive_from_parent(void* out, std::size_t size) {
  for (auto* at = static_cast<char*>(out); size > 0;) {
    const ssize_t count = recv(STDIN_FILENO, at, size, MSG_WAITALL);
    if (count <= 0) _exit(1);
    at += count;
    size -= count;
  }
}

void send_to_parent(const void* bytes, std::size_t size) {
  for (const auto* at = static_cast<const char*>(bytes); size > 0;) {
    const ssize_t count = send(STDIN_FILENO, at, size, MSG_NOSIGNAL);
    if (count <= 0) _exit(1);
    at += count;
    size -= count;
  }
}

void confine(std::uint64_t most_memory_bytes, std::uint64_t most_cpu_seconds) {
  close(STDOUT_FILENO);
  close(STDERR_FILENO);
  syscall(SYS_close_range, 3U, ~0U, 0U);
  prctl(PR_SET_DUMPABLE, 0);
  limit(RLIMIT_CORE, 0);
  limit(RLIMIT_NOFILE, 0);
  limit(RLIMIT_NPROC, 0);
  limit(RLIMIT_AS, most_memory_bytes);
  limit(RLIMIT_CPU, most_cpu_seconds);
}

void allow_computing(int seconds) {
  const itimerval allowance{.it_value = {.tv_sec = seconds}};
  setitimer(ITIMER_PROF, &allowance, nullptr);
}

}  // namespace tensorkeep::platform
