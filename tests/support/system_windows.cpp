#include <fmt/format.h>

#include <array>
#include <cwchar>

#include "core/platform/random.hpp"
#include "core/platform/win32_windows.hpp"
#include "support/system.hpp"
// After windows.h, which it needs.
#include <tlhelp32.h>

namespace tensorkeep::test {

const char* const python_command = "python";

void set_variable(const char* name, const char* value) {
  ::SetEnvironmentVariableW(platform::to_wide(name).c_str(),
                            value != nullptr ? platform::to_wide(value).c_str() : nullptr);
}

std::vector<std::string> variable_names() {
  std::vector<std::string> names;
  wchar_t* all = ::GetEnvironmentStringsW();
  for (const wchar_t* entry = all; *entry != 0; entry += std::wcslen(entry) + 1)
    names.push_back(platform::to_utf8({entry, std::wcscspn(entry, L"=")}));
  ::FreeEnvironmentStringsW(all);
  return names;
}

bool make_cold(const std::filesystem::path& /*path*/) { return false; }

bool is_direct(int /*fd*/) { return false; }

bool is_mapped(std::byte* page) {
  MEMORY_BASIC_INFORMATION info{};
  return ::VirtualQuery(page, &info, sizeof info) > 0 && info.State == MEM_COMMIT;
}

// Handles are small multiples of four. Wine has no call that counts them.
std::ptrdiff_t open_file_count() {
  std::ptrdiff_t count = 0;
  for (int number = 4; number < 512; number += 4)
    count += ::GetFileType(platform::handle_of(number)) == FILE_TYPE_DISK ? 1 : 0;
  return count;
}

std::ptrdiff_t thread_count() {
  const platform::File all = platform::file_of(::CreateToolhelp32Snapshot(TH32CS_SNAPTHREAD, 0));
  THREADENTRY32 entry{.dwSize = sizeof entry};
  std::ptrdiff_t count = 0;
  for (auto next = ::Thread32First; next(platform::handle_of(all.handle()), &entry);
       next = ::Thread32Next)
    count += entry.th32OwnerProcessID == ::GetCurrentProcessId() ? 1 : 0;
  return count;
}

std::pair<std::filesystem::path, std::function<std::string()>> make_pipe(
    const std::filesystem::path& /*wanted*/) {
  const std::filesystem::path name =
      fmt::format(R"(\\.\pipe\tensorkeep-test-{:x})", platform::random_bits());
  const auto pipe = std::make_shared<platform::File>(platform::file_of(::CreateNamedPipeW(
      name.c_str(), PIPE_ACCESS_DUPLEX, PIPE_TYPE_BYTE, 1, 0, 65536, 0, nullptr)));
  EXPECT_TRUE(*pipe);
  return {name, [pipe] {
            HANDLE handle = platform::handle_of(pipe->handle());
            ::ConnectNamedPipe(handle, nullptr);
            std::string all;
            std::array<char, 65536> piece{};
            for (DWORD size = 0; ::ReadFile(handle, piece.data(), piece.size(), &size, nullptr);)
              all.append(piece.data(), size);
            return all;
          }};
}

}  // namespace tensorkeep::test
