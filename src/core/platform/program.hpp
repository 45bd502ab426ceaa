#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

namespace tensorkeep::platform {

struct ProgramResult {
  /// False too if it wrote more than was allowed.
  bool has_succeeded = false;
  std::string output;
};

/// Runs an installed program, found on the `PATH`, with no shell and no input. It shares this
/// process's environment, terminal and standard error. `on_wait` is called every few milliseconds,
/// and an exception from it ends the program. Throws `std::system_error` if it cannot start.
ProgramResult run_program(const std::vector<std::string>& arguments, std::size_t most_bytes,
                          const std::function<void()>& on_wait);

}  // namespace tensorkeep::platform
