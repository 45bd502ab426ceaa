#pragma once

#include <fmt/format.h>

#include <string_view>
#include <utility>

#include "tensorkeep/error.hpp"

namespace tensorkeep {

/// Text from a file must pass through `quote` or `printable` before it is an argument.
template <class... Args>
Error make_error(ErrorCode code, fmt::format_string<Args...> format, Args&&... args) {
  return {code, fmt::format(format, std::forward<Args>(args)...)};
}

template <class... Args>
[[noreturn]] void fail(ErrorCode code, fmt::format_string<Args...> format, Args&&... args) {
  throw make_error(code, format, std::forward<Args>(args)...);
}

/// Throws `corrupt`, with the one thing to do about a damaged file.
template <class... Args>
[[noreturn]] void fail_damaged(fmt::format_string<Args...> format, Args&&... args) {
  fail(ErrorCode::corrupt, "{}. Download or save it again",
       fmt::format(format, std::forward<Args>(args)...));
}

/// Runs `work`, and names `file` in any error that names none.
template <class Work>
decltype(auto) with_file(std::string_view file, Work&& work) {
  try {
    return std::forward<Work>(work)();
  } catch (Error& error) {
    error.in_file(file);
    throw;
  }
}

template <class Work>
decltype(auto) with_tensor(std::string_view tensor, Work&& work) {
  try {
    return std::forward<Work>(work)();
  } catch (Error& error) {
    error.in_tensor(tensor);
    throw;
  }
}

}  // namespace tensorkeep
