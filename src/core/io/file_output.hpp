#pragma once

#include <filesystem>
#include <functional>
#include <memory>

#include "tensorkeep/output.hpp"

namespace tensorkeep {

struct FileOutputOptions {
  bool durable = true;
  /// The caller follows `WriteHints::aligned`, and starts each write on a page of the file.
  bool whole_pages = false;
  /// Called while waiting for a pipe's reader; an exception from it cancels the wait.
  std::function<void()> on_wait;
};

/// An output for `path`: a regular file is replaced atomically, and anything else is written
/// through. The caller adds `path` to errors.
std::unique_ptr<Output> create_file_output(const std::filesystem::path& path,
                                           FileOutputOptions options);

}  // namespace tensorkeep
