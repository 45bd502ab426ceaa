#pragma once

#include <string>

#include "formats/containers/gguf.hpp"
#include "tensorkeep/model.hpp"

namespace tensorkeep {

/// The keys of a model that is GGUF already, with no tensors.
gguf::Header gguf_header_of(const Model& model);

/// Empty if the header has no such key.
std::string text_of_key(const gguf::Header& header, std::string_view key);

}  // namespace tensorkeep
