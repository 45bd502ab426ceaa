#include "core/platform/process.hpp"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>

#include "core/platform/status_posix.hpp"

namespace tensorkeep::platform {

std::int64_t process_id() { return ::getpid(); }

std::uint64_t fork_events() {
  static std::atomic<std::uint64_t> events{0};
  static std::atomic<bool> is_watching{false};
  if (!is_watching.exchange(true)) ::pthread_atfork([] { ++events; }, [] { ++events; }, nullptr);
  return events;
}

std::string_view environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::string home_folder() { return std::string(environment_variable("HOME")); }

int run_main(int count, char** arguments, const std::function<int(int, char**)>& main) {
  return main(count, arguments);
}

bool standard_error_is_terminal() { return ::isatty(STDERR_FILENO) != 0; }

bool is_standard_output(const std::filesystem::path& path) {
  const auto named = status_of(path);
  struct stat standard{};
  return named && ::fstat(STDOUT_FILENO, &standard) == 0 && status_from(standard).id == named->id;
}

void handle_stop_signals(void (*handler)(int number)) {
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction action{};
    if (::sigaction(number, nullptr, &action) != 0 || action.sa_handler == SIG_IGN) continue;
    action.sa_handler = handler != nullptr ? handler : SIG_DFL;
    action.sa_flags = static_cast<int>(SA_RESETHAND);
    ::sigaction(number, &action, nullptr);
  }
}

}  // namespace tensorkeep::platform
