#pragma once

#include <cxxabi.h>

#include <filesystem>
#include <functional>
#include <optional>
#include <thread>

namespace tensorkeep::platform {

/// What unwinds the stack of a thread that the system is ending. It must not be swallowed.
using ThreadExit = abi::__forced_unwind;

/// How many CPUs the process may run on.
unsigned allowed_cpus();
/// The CPUs' worth of time that the process may use, rounded up. `root` is "/" outside tests.
std::optional<unsigned> cpu_quota(const std::filesystem::path& root);

/// What debuggers and `top` call it. At most 15 bytes.
void name_thread(std::jthread& thread, const char* name);

/// Throws `std::system_error` if the system refuses.
std::jthread start_thread(const std::function<void()>& work);

}  // namespace tensorkeep::platform
