#pragma once

#include "tensorkeep/location.hpp"
#include "tensorkeep/model.hpp"

namespace tensorkeep {

/// For a model that is to be written as GGUF. An adapter gets the layout of llama.cpp's `--lora`,
/// for which it needs the config at `base`. Any other model stays as it is, and must have no
/// `base`.
Model translated_if_adapter(Model model, const Location& base);

}  // namespace tensorkeep
