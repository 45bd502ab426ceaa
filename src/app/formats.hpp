#pragma once

#include <string_view>

#include "formats/format.hpp"

namespace tensorkeep {

/// Throws if there is none.
const Format& format_named(std::string_view name);
/// Null if none claims the file.
const Format* format_by_content(const Probe& file);
/// By its name or, if that is empty, by the content. What nothing claims is left to the
/// safetensors reader, which says best what a stray file is.
const Format& find_format(const SourcePtr& source, std::string_view name);
/// Null unless the folder as a whole is a model. Only `name` is asked, unless that is empty:
/// then all are, except those that `rank_format_of` asks.
const Format* find_folder_format(const Folder& folder, const Listing& listing,
                                 std::string_view name);
/// TensorFlow's shards are raw values, which can start like anything.
bool is_bare_data_name(std::string_view name);
/// The first whose files are named so; null if there is none.
const Format* format_by_ending(std::string_view file_name);

/// Whether an import is on the short list of those that only build data.
bool is_harmless(std::string_view name, const pickle::Import& use);

}  // namespace tensorkeep
