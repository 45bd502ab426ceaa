#pragma once

#include <optional>

#include "tensorkeep/transform.hpp"

namespace tensorkeep {

/// Empty if they share no element.
std::optional<Box> overlap(const Box& box, const Piece& piece);

/// Reads what `piece` has of `box` into its place in `out`, which holds the whole box.
void read_overlap(const Piece& piece, const Box& box, std::span<std::byte> out);

}  // namespace tensorkeep
