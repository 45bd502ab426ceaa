#pragma once

#include "tensorkeep/model.hpp"

namespace tensorkeep {

/// As `adapter_to_gguf`, where the keys of a GGUF model stand for the base's config.
Model adapter_for_gguf_base(const Model& adapter, const Model& base);

}  // namespace tensorkeep
