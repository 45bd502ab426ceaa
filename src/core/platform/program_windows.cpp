#include <algorithm>
#include <array>
#include <system_error>

#include "core/platform/program.hpp"
#include "core/platform/search_windows.hpp"

namespace tensorkeep::platform {
namespace {

constexpr DWORD poll_milliseconds = 5;

[[noreturn]] void fail_to_start(DWORD error = ::GetLastError()) {
  fail_with(error);
  throw std::system_error(errno, std::generic_category());
}

/// As `CommandLineToArgvW` takes it apart: backslashes are special only before a quote.
std::wstring command_line(const std::vector<std::string>& arguments) {
  std::string line;
  for (const std::string& argument : arguments) {
    line += line.empty() ? "\"" : " \"";
    std::size_t backslashes = 0;
    for (const char letter : argument) {
      if (letter == '"') line.append(backslashes + 1, '\\');
      backslashes = letter == '\\' ? backslashes + 1 : 0;
      line += letter;
    }
    line.append(backslashes, '\\') += '"';
  }
  return to_wide(line);
}

File inheritable(HANDLE handle) {
  HANDLE self = ::GetCurrentProcess();
  HANDLE copy = nullptr;
  ::DuplicateHandle(self, handle, self, &copy, 0, TRUE, DUPLICATE_SAME_ACCESS);
  return file_of(copy);
}

class RunningProgram {
 public:
  RunningProgram(const std::vector<std::string>& arguments, HANDLE output) {
    const auto path = find_installed(to_wide(arguments.front()), L".exe");
    if (!path) fail_to_start(ERROR_FILE_NOT_FOUND);
    const File nothing = open_shared(LR"(\\.\NUL)", GENERIC_READ | GENERIC_WRITE);
    const std::array streams{inheritable(handle_of(nothing.handle())), inheritable(output),
                             inheritable(::GetStdHandle(STD_ERROR_HANDLE))};
    STARTUPINFOW startup{.cb = sizeof startup, .dwFlags = STARTF_USESTDHANDLES};
    startup.hStdInput = handle_of(streams[0].handle());
    startup.hStdOutput = handle_of(streams[1].handle());
    startup.hStdError = handle_of(streams[streams[2] ? 2 : 0].handle());
    PROCESS_INFORMATION started{};
    std::wstring line = command_line(arguments);
    if (!::CreateProcessW(path->c_str(), line.data(), nullptr, nullptr, TRUE, 0, nullptr, nullptr,
                          &startup, &started))
      fail_to_start();
    ::CloseHandle(started.hThread);
    process_ = started.hProcess;
  }
  RunningProgram(const RunningProgram&) = delete;
  RunningProgram& operator=(const RunningProgram&) = delete;

  ~RunningProgram() {
    if (!outcome(0)) ::TerminateProcess(process_, 1);
    ::CloseHandle(process_);
  }

  /// Whether it succeeded; nothing if it still runs after that long.
  std::optional<bool> outcome(DWORD milliseconds) const {
    if (::WaitForSingleObject(process_, milliseconds) == WAIT_TIMEOUT) return std::nullopt;
    DWORD status = 1;
    ::GetExitCodeProcess(process_, &status);
    return status == 0;
  }

 private:
  HANDLE process_ = nullptr;
};

}  // namespace

ProgramResult run_program(const std::vector<std::string>& arguments, std::size_t most_bytes,
                          const std::function<void()>& on_wait) {
  HANDLE read_end = nullptr;
  HANDLE write_end = nullptr;
  if (!::CreatePipe(&read_end, &write_end, nullptr, 0)) fail_to_start();
  const File reading = file_of(read_end);
  const File writing = file_of(write_end);
  const RunningProgram program(arguments, write_end);
  ProgramResult result;
  while (result.output.size() <= most_bytes) {
    DWORD waiting = 0;
    const auto has_output = [&] {
      return ::PeekNamedPipe(read_end, nullptr, 0, nullptr, &waiting, nullptr) && waiting > 0;
    };
    const std::optional<bool> outcome = program.outcome(has_output() ? 0 : poll_milliseconds);
    if (has_output()) {
      std::array<char, 4096> piece{};
      DWORD size = 0;
      ::ReadFile(read_end, piece.data(), std::min<DWORD>(waiting, piece.size()), &size, nullptr);
      result.output.append(piece.data(), size);
    } else if (outcome) {
      result.has_succeeded = *outcome;
      break;
    }
    on_wait();
  }
  return result;
}

}  // namespace tensorkeep::platform
