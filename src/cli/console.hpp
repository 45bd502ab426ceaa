#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorkeep/model.hpp"

namespace tensorkeep::cli {

/// Writes to standard output, and throws if that fails.
void print(std::string_view text);

/// For a command that wrote `output`. If that is standard output, the text goes to standard error.
void print_beside(const std::string& output, std::string_view text);
void print_error(std::string_view message);
/// `text` is printable, and ends its last line.
void warn(std::string_view text);
void warn_of(const std::vector<Note>& notes);
/// Warns of what opening it, and any steps since, left alone.
void warn_of_left_alone(const Model& model);
/// Warns of the subfolders whose weights a command does not look at.
void warn_of_modules(const Model& model);
void warn_of_imports(std::string_view file, const std::vector<std::string>& unsafe_imports);

/// Runs `command`, and turns an exception into a message on standard error and a status.
int report_errors(const std::function<int()>& command);
/// The same for each file. A failure does not keep the others from being tried.
int for_each_file(const std::vector<std::string>& files,
                  const std::function<int(const std::string&)>& command);

}  // namespace tensorkeep::cli
