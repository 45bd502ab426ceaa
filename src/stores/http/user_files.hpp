#pragma once

#include <filesystem>
#include <initializer_list>
#include <string>

#include "core/base/environment.hpp"
#include "core/base/text.hpp"
#include "core/io/read_text.hpp"

// Settings that other programs keep in the environment and the home folder.
namespace tensorkeep::remote {

/// The first of them that is set; empty if none is.
inline std::string first_variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const auto value = trimmed(environment_variable(name)); !value.empty())
      return std::string(value);
  }
  return {};
}

inline bool is_switched_on(std::initializer_list<const char*> names) {
  const std::string value = lower_case(first_variable(names));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

/// The path in one of the variables, or else `usual`. Either may start with `~`.
inline std::filesystem::path user_path(std::initializer_list<const char*> names,
                                       const std::filesystem::path& usual) {
  std::string path = first_variable(names);
  if (path.empty()) path = usual;
  return path.starts_with("~/") ? first_variable({"HOME"}) + path.substr(1) : path;
}

/// Empty if there is no such file.
inline std::string text_if_there(const std::filesystem::path& path) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) return {};
  return std::string(trimmed(without_byte_order_mark(read_text(*open_file(path)))));
}

}  // namespace tensorkeep::remote
