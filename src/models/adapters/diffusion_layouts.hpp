#pragma once

#include "models/adapters/diffusion_modules.hpp"

namespace tensorkeep::adapters::diffusion {

/// If the modules are those of a UNet, of FLUX's transformer or of CLIP's text encoder, adds the
/// names that they have in its other layouts. The numbers of blocks are read from the names.
void add_other_layouts(Modules& modules);

bool is_unet(const Modules& modules);
bool is_flux(const Modules& modules);
bool is_t5(const Modules& modules);
/// Whether they are CLIP's or T5's.
bool is_text_encoder(const Modules& modules);

}  // namespace tensorkeep::adapters::diffusion
