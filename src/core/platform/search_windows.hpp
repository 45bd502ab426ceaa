#pragma once

#include <ranges>

#include "core/platform/process.hpp"
#include "core/platform/win32_windows.hpp"

namespace tensorkeep::platform {

/// The path of a program or a library that lies beside this program, or on the `PATH`. Windows
/// itself would also look in the current folder, which may be a download.
inline std::optional<std::wstring> find_installed(const std::wstring& name, const wchar_t* ending) {
  const std::wstring program = text_from([](wchar_t* out, DWORD size) {
                                 const DWORD count = ::GetModuleFileNameW(nullptr, out, size);
                                 return count < size ? count : 2 * size;
                               }).value_or(L"");
  const std::wstring folders =
      program.substr(0, program.rfind(L'\\')) + L";" + to_wide(environment_variable("PATH"));
  for (const auto part : std::views::split(folders, L';')) {
    const std::wstring folder(part.begin(), part.end());
    if (!folder.starts_with(LR"(\\)") && !std::filesystem::path(folder).is_absolute()) continue;
    auto found = text_from([&](wchar_t* out, DWORD size) {
      return ::SearchPathW(folder.c_str(), name.c_str(), ending, size, out, nullptr);
    });
    if (found) return found;
  }
  return std::nullopt;
}

}  // namespace tensorkeep::platform
