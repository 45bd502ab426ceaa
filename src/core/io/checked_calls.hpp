#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

#include "core/platform/file.hpp"

// The platform's calls on files, finished in whole or thrown as an `Error`.
namespace tensorkeep {

void write_at(const platform::File& file, std::uint64_t offset, std::span<const std::byte> bytes);
/// Where the file system can.
void flush_file(const platform::File& file);
/// Network file systems report failed writes here.
void close_written(platform::File& file);
/// Makes the names in a directory durable.
void flush_directory(const std::filesystem::path& directory);

/// How a path is named in messages, and by sources.
std::string name_of(const std::filesystem::path& path);

/// Throws if `path` holds a NUL, where system calls would cut it short.
void check_path(const std::filesystem::path& path);

}  // namespace tensorkeep
