#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace tensorkeep::cli {

/// Writes to standard output, and throws if that fails.
void print(std::string_view text);

/// Runs `command`, and turns an exception into a message on standard error and a status.
int report_errors(const std::function<int()>& command);

/// "1 tensor", "1,024 tensors"
std::string count_of(std::uint64_t count, std::string_view noun);

}  // namespace tensorkeep::cli
