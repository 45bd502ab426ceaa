#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "core/platform/system_calls.hpp"

// What tests ask of the system without the library. Each system has a file beside this one.
namespace tensorkeep::test {

inline constexpr bool is_windows = platform::has_windows_names;
#ifdef TENSORKEEP_PLATFORM_LINUX
inline constexpr bool has_fast_paths = true;
inline constexpr int direct_flag = O_DIRECT;
inline constexpr int unnamed_flag = O_TMPFILE;
#else
inline constexpr bool has_fast_paths = false;
// No call has it.
inline constexpr int direct_flag = 1 << 30;
inline constexpr int unnamed_flag = direct_flag;
#endif

/// Null removes it.
void set_variable(const char* name, const char* value);
std::vector<std::string> variable_names();

/// Drops a file from the page cache. False if it stays, or there is no direct I/O for it.
bool make_cold(const std::filesystem::path& path);
bool is_direct(int fd);
bool is_mapped(std::byte* page);

std::ptrdiff_t open_file_count();
std::ptrdiff_t thread_count();

/// Makes a pipe, and returns its name, which may be `wanted`, and what reads it to its end.
std::pair<std::filesystem::path, std::function<std::string()>> make_pipe(
    const std::filesystem::path& wanted);

/// The shell's words for running Python in its place.
extern const char* const python_command;

}  // namespace tensorkeep::test

#define SKIP_ON_WINDOWS(reason) \
  if (::tensorkeep::test::is_windows) GTEST_SKIP() << (reason)
#define SKIP_WITHOUT_FAST_PATHS() \
  if (!::tensorkeep::test::has_fast_paths) GTEST_SKIP() << "only the Linux platform has this"
