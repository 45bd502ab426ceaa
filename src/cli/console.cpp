#include "cli/console.hpp"

#include <cerrno>
#include <cstdio>
#include <new>

#include "base/text.hpp"
#include "cli/commands.hpp"
#include "tensorkeep/error.hpp"

namespace tensorkeep::cli {

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw Error::from_errno(errno, "write to standard output");
  }
}

int report_errors(const std::function<int()>& command) {
  try {
    return command();
  } catch (const std::bad_alloc&) {
    std::fputs("error: out of memory\n", stderr);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", printable(error.what()).c_str());
  }
  return exit_failure;
}

std::string count_of(std::uint64_t count, std::string_view noun) {
  return with_commas(count) + " " + std::string(noun) + (count == 1 ? "" : "s");
}

}  // namespace tensorkeep::cli
