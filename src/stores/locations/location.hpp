#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "core/io/folder.hpp"
#include "core/io/output_folder.hpp"
#include "tensorkeep/remote.hpp"

// A location is a path or a URL.
namespace tensorkeep {

/// Asks the server what a URL stands for: a revision becomes a commit, and a folder gets a slash at
/// its end. The functions below take what this gives.
std::filesystem::path resolved(const std::filesystem::path& location);

bool is_folder(const std::filesystem::path& location);
bool is_file(const std::filesystem::path& location);
bool is_same_place(const std::filesystem::path& left, const std::filesystem::path& right);
/// Whether `file`, which `open_source` or a folder gave, has not been replaced since.
bool is_still_at(const Source& file, const std::filesystem::path& location);

/// The folder that a file lies in. Empty for a bare name.
std::filesystem::path parent_of(const std::filesystem::path& file);
std::string leaf_of(const std::filesystem::path& file);

std::shared_ptr<const Folder> folder_at(const std::filesystem::path& location,
                                        bool read_ahead = true);

/// Throws unless it is local or in S3.
void check_writable(const std::filesystem::path& location);
/// The caller adds the location to errors.
std::unique_ptr<Output> create_output(const std::filesystem::path& location,
                                      FileOutputOptions options);
std::unique_ptr<OutputFolder> create_output_folder(const std::filesystem::path& location,
                                                   FileOutputOptions options);

}  // namespace tensorkeep
