#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tensorkeep/folder.hpp"

namespace tensorkeep {

/// Whether it can be the name of something directly in a folder.
bool is_entry_name(std::string_view name);
/// Throws `unsafe_content` if the name is absolute or leaves its folder.
void check_name_is_inside(std::string_view name);
/// A model may name "./weights", and to an object store that is another key than "weights".
std::string normal_name(std::string_view name);
/// Whether it ends as the usual files do, which spares asking a server if it is a folder.
bool is_named_as_file(std::string_view name);

/// Null if there is none.
const FolderEntry* find_entry(const Listing& listing, std::string_view name);
std::vector<std::string> names_of(const Listing& listing);
/// The last part of a source's name.
std::string file_name_of(const Source& source);

std::shared_ptr<const Folder> local_folder(std::filesystem::path path, bool read_ahead = true);

}  // namespace tensorkeep
