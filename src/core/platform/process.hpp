#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

// This process: its identity, its standard streams, and the requests to stop it.
namespace tensorkeep::platform {

std::int64_t process_id();
/// Changes when a `fork` begins and when it ends, from the first call on.
std::uint64_t fork_events();

/// In UTF-8 on Windows. Empty if the variable is not set.
std::string_view environment_variable(const char* name);
/// As other programs find it, for the files that they keep there. Empty if that is not set.
std::string home_folder();

/// Runs a program's `main` with its arguments in UTF-8, and with standard streams that take UTF-8
/// and change no line ends.
int run_main(int count, char** arguments, const std::function<int(int, char**)>& main);

bool standard_error_is_terminal();
/// Whether `path` leads to the file that standard output goes to.
bool is_standard_output(const std::filesystem::path& path);

/// Sends the first Ctrl-C, hang-up or request to end to `handler`, with the number that
/// `std::raise` takes; a second one ends the process. Null puts the default back. A signal that is
/// ignored, as under nohup, stays so.
void handle_stop_signals(void (*handler)(int number));

}  // namespace tensorkeep::platform
