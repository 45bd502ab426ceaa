#pragma once

#include "formats/layout/placer.hpp"

namespace tensorkeep {

/// For a tree of linen or NNX, in MessagePack or from Orbax. Only its names tell the roles.
void place_flax_tree(layout::Placer& out);

}  // namespace tensorkeep
