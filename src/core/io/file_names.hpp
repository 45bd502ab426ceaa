#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

// Names of files as indexes and archives give them: with slashes, and read alike on every system.
namespace tensorkeep {

/// What is between its slashes, without the empty ones.
std::vector<std::string_view> parts_of_name(std::string_view name);
/// As `std::filesystem` gives it on POSIX.
std::string lexically_normal(std::string_view name);

/// Whether Windows would take it for a device, a drive, a stream or another file, or refuse it.
bool is_special_on_windows(std::string_view name);
/// On Windows, throws `unsafe_content` for such a name.
std::filesystem::path path_inside(const std::filesystem::path& folder, std::string_view name);

}  // namespace tensorkeep
