#pragma once

#include "models/adapters/read_adapter.hpp"
#include "tensorkeep/model.hpp"

namespace tensorkeep::adapters {

/// As `read_adapter`, where the adapter or the base is a GGUF file. The updates have the base's
/// names, and its order of rows and columns.
Adapter read_gguf_adapter(const Model& adapter, const Model& base);

}  // namespace tensorkeep::adapters
