#pragma once

#include <string>
#include <vector>

#include "tensorkeep/transfer.hpp"

namespace tensorkeep::to_torch {

/// What a file of `torch.save` holds.
struct Archive {
  std::string pickle;
  /// The pickle refers to each by its position. Their names are for messages.
  std::vector<NamedTensor> storages;
};

/// Writes torch's zip file in one pass, and prepares the commit. Each record is aligned, so that
/// torch can map it.
Stats write_archive(Archive archive, Output& output, const TransferOptions& options);

}  // namespace tensorkeep::to_torch
