#pragma once

#include "core/safetensors/file_plan.hpp"

namespace tensorkeep {

/// Writes a file of any layout. `target` then lacks only its `commit`.
Stats write_plan(FilePlan plan, Output& target, const TransferOptions& options);

}  // namespace tensorkeep
