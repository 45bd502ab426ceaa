#pragma once

#include <filesystem>
#include <initializer_list>
#include <string>

#include "core/base/environment.hpp"
#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/base/url.hpp"
#include "core/io/checked_calls.hpp"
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
  if (path.empty()) path = name_of(usual);
  path = platform::with_slashes(std::move(path));
  return platform::path_of(path.starts_with("~/") ? platform::home_folder() + path.substr(1)
                                                  : path);
}

/// Refuses what is no HTTP URL, naming the `setting`, and takes off slashes at the end.
inline std::string checked_endpoint(std::string url, std::string_view setting) {
  while (url.ends_with('/')) url.pop_back();
  if (!url.empty() && !Url(url).is_http())
    fail(ErrorCode::invalid_argument, "{} must start with https:// or http://", setting);
  return url;
}

/// Empty if there is no such file.
inline std::string text_if_there(const std::filesystem::path& path) {
  if (!platform::is_kind(path, platform::FileKind::regular)) return {};
  return std::string(trimmed(without_byte_order_mark(read_text(*open_file(path)))));
}

}  // namespace tensorkeep::remote
