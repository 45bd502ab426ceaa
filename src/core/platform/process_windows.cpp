#include <fcntl.h>
#include <io.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <mutex>
#include <set>
#include <vector>

#include "core/platform/process.hpp"
#include "core/platform/threads.hpp"
#include "core/platform/win32_windows.hpp"
// After windows.h, which it needs.
#include <shellapi.h>

extern "C" void* __dso_handle;

namespace tensorkeep::platform {
namespace {

std::atomic<void (*)(int)> stop_handler{nullptr};

BOOL WINAPI on_stop(DWORD event) {
  const auto handler = stop_handler.exchange(nullptr);
  if (handler == nullptr) return FALSE;
  const bool is_key = event == CTRL_C_EVENT || event == CTRL_BREAK_EVENT;
  handler(is_key ? SIGINT : SIGTERM);
  // When the window is closed, the process ends as soon as this returns.
  if (!is_key) ::Sleep(4000);
  return TRUE;
}

/// The console outlives the program, so it gets its own settings back.
class ConsoleSettings {
 public:
  ConsoleSettings() : has_mode_(::GetConsoleMode(errors_, &mode_) != 0) {
    ::SetConsoleOutputCP(CP_UTF8);
    if (has_mode_) ::SetConsoleMode(errors_, mode_ | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
  }
  ConsoleSettings(const ConsoleSettings&) = delete;
  ConsoleSettings& operator=(const ConsoleSettings&) = delete;
  ~ConsoleSettings() {
    std::fflush(nullptr);
    ::SetConsoleOutputCP(code_page_);
    if (has_mode_) ::SetConsoleMode(errors_, mode_);
  }

 private:
  UINT code_page_ = ::GetConsoleOutputCP();
  HANDLE errors_ = ::GetStdHandle(STD_ERROR_HANDLE);
  DWORD mode_ = 0;
  bool has_mode_;
};

}  // namespace

std::int64_t process_id() { return ::GetCurrentProcessId(); }

std::uint64_t fork_events() { return 0; }

// Not `getenv`, which is not UTF-8, and misses what Python sets through another C library.
std::string_view environment_variable(const char* name) {
  const auto value = text_from([wide = to_wide(name)](wchar_t* out, DWORD size) {
    return ::GetEnvironmentVariableW(wide.c_str(), out, size);
  });
  if (!value) return {};
  // Every value stays, as callers hold views of them.
  static auto& mutex = *new std::mutex();
  static auto& values = *new std::set<std::string>();
  const std::scoped_lock lock(mutex);
  return *values.insert(to_utf8(*value)).first;
}

std::string home_folder() { return std::string(environment_variable("USERPROFILE")); }

int run_main(int /*count*/, char** /*arguments*/, const std::function<int(int, char**)>& main) {
  int count = 0;
  wchar_t** wide = ::CommandLineToArgvW(::GetCommandLineW(), &count);
  std::vector<std::string> texts;
  for (const wchar_t* each : std::span(wide, count)) texts.push_back(to_utf8(each));
  ::LocalFree(wide);
  std::vector<char*> arguments(texts.size() + 1);
  for (std::size_t at = 0; at < texts.size(); ++at) arguments[at] = texts[at].data();

  for (std::FILE* stream : {stdout, stderr}) ::_setmode(::_fileno(stream), _O_BINARY);
  const ConsoleSettings console;
  return main(count, arguments.data());
}

bool standard_error_is_terminal() {
  DWORD mode = 0;
  return ::GetConsoleMode(::GetStdHandle(STD_ERROR_HANDLE), &mode) &&
         (mode & ENABLE_VIRTUAL_TERMINAL_PROCESSING) != 0;
}

bool is_standard_output(const std::filesystem::path& path) {
  const auto named = status_of(path);
  const auto standard = status_of_handle(::GetStdHandle(STD_OUTPUT_HANDLE));
  return named && standard && named->kind == FileKind::regular && named->id == standard->id;
}

void handle_stop_signals(void (*handler)(int number)) {
  static const bool is_watching = ::SetConsoleCtrlHandler(on_stop, TRUE) != 0;
  if (is_watching) stop_handler = handler;
}

void at_thread_exit(void (*release)(void*), void* object) {
  abi::__cxa_thread_atexit(release, object, &__dso_handle);
}

}  // namespace tensorkeep::platform
