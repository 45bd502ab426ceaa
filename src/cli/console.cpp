#include "cli/console.hpp"

#include <cerrno>
#include <cstdio>
#include <new>

#include "app/other_files.hpp"
#include "cli/commands.hpp"
#include "cli/progress.hpp"
#include "core/base/text.hpp"
#include "core/platform/paths.hpp"
#include "core/platform/process.hpp"
#include "models/derive/history.hpp"
#include "tensorkeep/error.hpp"

namespace tensorkeep::cli {

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw Error::from_errno(errno, "write to standard output");
  }
}

void print_beside(const std::string& output, std::string_view text) {
  if (!platform::is_standard_output(platform::path_of(output))) return print(text);
  std::fwrite(text.data(), 1, text.size(), stderr);
}

void print_error(std::string_view message) {
  std::fprintf(stderr, "error: %s\n", printable(message).c_str());
}

void warn(std::string_view text) { std::fprintf(stderr, "warning: %s", std::string(text).c_str()); }

void warn_of(const std::vector<Note>& notes) {
  constexpr std::size_t shown = 20;
  for (const Note& note : std::span(notes).first(std::min(shown, notes.size())))
    warn(fmt::format("{}: {}\n", abbreviate(note.name), note.reason));
  if (notes.size() > shown) warn(fmt::format("and {} more\n", with_commas(notes.size() - shown)));
}

void warn_of_left_alone(const Model& model) { warn_of(history_of(model).left_alone); }

void warn_of_modules(const Model& model) {
  std::vector<Note> notes;
  for (const std::string& path : modules_of(model)) {
    notes.push_back({(history_of(model).input.folder / path).without_secrets(),
                     "the weights of this module are not included. Name its folder to take them"});
  }
  warn_of(notes);
}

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

int for_each_file(const std::vector<std::string>& files,
                  const std::function<int(const std::string&)>& command) {
  int status = exit_success;
  for (const std::string& file : files) {
    if (report_errors([&] { return command(file); }) != exit_success) status = exit_failure;
  }
  return status;
}

}  // namespace tensorkeep::cli
