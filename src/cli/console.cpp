#include "cli/console.hpp"

#include <cerrno>
#include <cstdio>
#include <new>

#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/progress.hpp"
#include "tensorkeep/error.hpp"

namespace tensorkeep::cli {

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw Error::from_errno(errno, "write to standard output");
  }
}

void print_error(std::string_view message) {
  std::fprintf(stderr, "error: %s\n", printable(message).c_str());
}

void warn(std::string_view text) { std::fprintf(stderr, "warning: %s", std::string(text).c_str()); }

void warn_of_imports(std::string_view file, const std::vector<std::string>& unsafe_imports) {
  if (unsafe_imports.empty()) return;
  constexpr std::size_t shown = 5;
  std::string names;
  for (std::size_t index = 0; index < std::min(shown, unsafe_imports.size()); ++index) {
    names += (index > 0 ? ", " : "") + abbreviate(unsafe_imports[index]);
  }
  warn("unpickling " + printable(file) + " would import code that is not known to be harmless: " +
       names + (unsafe_imports.size() > shown ? ", ..." : "") +
       ". None of it was run; `scan` lists it all\n");
}

int report_errors(const std::function<int()>& command) {
  try {
    return command();
  } catch (const std::bad_alloc&) {
    std::fputs("error: out of memory\n", stderr);
  } catch (const std::exception& error) {
    end_if_interrupted();
    print_error(error.what());
  }
  return exit_failure;
}

std::string count_of(std::uint64_t count, std::string_view noun) {
  return with_commas(count) + " " + std::string(noun) + (count == 1 ? "" : "s");
}

}  // namespace tensorkeep::cli
