#pragma once

#include "tensorkeep/transfer.hpp"

namespace tensorkeep {

/// `transfer`, for a sink whose memory nothing else can reach until it returns.
Stats transfer_to_own_memory(const Checkpoint& checkpoint, Sink& sink,
                             const TransferOptions& options);

}  // namespace tensorkeep
