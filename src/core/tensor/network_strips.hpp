#pragma once

#include <span>

#include "core/tensor/strip_reader.hpp"

namespace tensorkeep {

/// Shows whole groups to every round of the reader's work, in about as few requests as a load
/// takes. Stored tensors are streamed where they can be. Otherwise their bytes are fetched a window
/// at a time, and the tensors are read from that.
void read_from_network(const StripReader& reader, std::span<const GroupPart> parts,
                       const ReadProfile& profile);

}  // namespace tensorkeep
