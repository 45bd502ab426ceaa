#pragma once

#include <memory>
#include <string_view>

#include "formats/code/findings.hpp"
#include "tensorkeep/source.hpp"

namespace tensorkeep {

/// Looks for code in a config, a tokenizer's file or a template. `path` is relative to the scanned
/// folder or archive, with slashes. False if this is no kind of file that it examines. Throws if
/// the file is of such a kind and cannot be read as its loader would read it.
bool find_code_in_text(const std::shared_ptr<const Source>& source, std::string_view path,
                       Findings& out);

/// The same for one entry of a file's metadata, which may hold a template, JSON or a pickle.
void find_code_in_metadata(std::string_view key, std::string_view value, Findings& out);

}  // namespace tensorkeep
