// Runs a target on files, as libFuzzer does, in a build without it.
#include <fmt/format.h>

#include <cstdint>
#include <span>
#include <string>

#include "core/io/read_text.hpp"

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's
extern "C" int LLVMFuzzerInitialize(int* count, char*** arguments);
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size);
// NOLINTEND(readability-identifier-naming)

// NOLINTNEXTLINE(bugprone-exception-escape): that is how a finding ends the program
int main(int argc, char** argv) {
  LLVMFuzzerInitialize(&argc, &argv);
  for (const std::string_view argument : std::span(argv, argc).subspan(1)) {
    if (argument.starts_with('-')) continue;
    fmt::print(stderr, "Running: {}\n", argument);
    const std::string input = tensorkeep::read_text(*tensorkeep::open_file(argument));
    LLVMFuzzerTestOneInput(reinterpret_cast<const std::uint8_t*>(input.data()), input.size());
  }
}
