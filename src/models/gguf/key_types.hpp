#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "formats/containers/gguf.hpp"
#include "tensorkeep/report.hpp"

namespace tensorkeep {

/// Sets a key from a user's text, with the type that the header or llama.cpp has for it, and
/// otherwise as text. Throws if the text is no such value. Adds to `warnings` if llama.cpp would
/// not read what was probably meant for it.
void set_typed_key(gguf::Header& header, const std::string& key, std::string_view text,
                   std::vector<Note>& warnings);

}  // namespace tensorkeep
