#pragma once

#include "formats/containers/gguf.hpp"
#include "tensorkeep/model.hpp"

namespace tensorkeep {

/// The keys of a GGUF model do not follow its tensors. Warns where edits have made the two differ.
/// `keys` are those to be written, of which the caller has set those in `given`.
void check_gguf_keys(const Model& exported, const gguf::Header& keys, const Metadata& given,
                     Report& report);

}  // namespace tensorkeep
