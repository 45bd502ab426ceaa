#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "tensorkeep/code_finding.hpp"
#include "tensorkeep/source.hpp"

// Files that are code themselves, or may hold some in a form that a scan does not read. `path` is
// relative to the folder or the archive that is scanned.
namespace tensorkeep::scanning {

/// Source code that merely lies in a folder is no finding: many models come with the script that
/// trained them. In an archive, it is part of the model.
std::optional<CodeFinding> as_program(const Source& file, std::string_view start,
                                      std::string_view path, bool is_in_archive);

/// Why a file that is of no known format was not examined.
std::string why_not_examined(std::string_view start, std::string_view path);

}  // namespace tensorkeep::scanning
