#pragma once

#include "core/safetensors/file_plan.hpp"

namespace tensorkeep {

/// Writes a file of any layout. `output` then lacks only its `commit`.
Stats write_plan(FilePlan plan, Output& output, const TransferOptions& options);

}  // namespace tensorkeep
