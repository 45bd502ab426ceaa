#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace tensorkeep::cli {

/// Writes to standard output, and throws if that fails.
void print(std::string_view text);

void print_error(std::string_view message);
/// `text` is printable, and ends its last line.
void warn(std::string_view text);
void warn_of_imports(std::string_view file, const std::vector<std::string>& unsafe_imports);

/// Runs `command`, and turns an exception into a message on standard error and a status.
int report_errors(const std::function<int()>& command);

/// "1 tensor", "1,024 tensors"
std::string count_of(std::uint64_t count, std::string_view noun);

}  // namespace tensorkeep::cli
