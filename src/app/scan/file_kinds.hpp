#pragma once

#include <string_view>

#include "formats/format.hpp"

// What a loader could take a file for, by its content or by its path.
namespace tensorkeep::scanning {

std::string_view leaf_of(std::string_view path);

/// Null for a file that no format claims, and for a plain archive.
const Format* format_of(const SourcePtr& file, const std::string& start, std::string_view path);
/// The format that the file is named as, if that can hold code other than pickles.
const Format* code_format_named_by(std::string_view path);

bool can_import(const Format& format, const SourcePtr& file);

/// For a file of no known format: whether it is a failed download or damage, and not just data.
bool must_be_weights(std::string_view start, std::string_view path);

bool is_named_as_config(std::string_view path);
/// The "._" files of macOS have the endings of the files that they describe. This is true
/// only for endings whose loaders refuse such a start; Jinja, for one, would read on.
bool is_apple_double(std::string_view start, std::string_view path);
/// Throws if a model is cut off or damaged in a part that no search for code reads.
void check_is_whole(const Format& format, const SourcePtr& file, std::string_view path);
bool starts_with_protocol(std::string_view start);

// For the members of a file of torch or NumPy.

bool is_named_as_pickle(std::string_view path);
/// Raw values can start like anything.
bool is_named_as_storage(std::string_view path);
bool is_torchscript_source(std::string_view path);

}  // namespace tensorkeep::scanning
