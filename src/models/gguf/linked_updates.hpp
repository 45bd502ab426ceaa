#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "models/adapters/update.hpp"
#include "models/gguf/links.hpp"

// An adapter's updates, taken through the same changes as the weights that they belong to.
namespace tensorkeep::adapters {

/// The shapes of a link's tensors in GGUF.
std::vector<Shape> gguf_shapes_of(const Link& link);

/// Whether the link only reorders, cuts or scales the rows or the columns of matrices, so that a
/// product of two factors stays one.
bool keeps_factors(const Link& link);

/// An update of the link's tensor in Transformers, or of that of one `expert`, as updates of its
/// tensors in GGUF. Each `LowRank` of the result covers one whole matrix. Throws for an update that
/// cannot follow the link.
std::vector<Update> updates_in_gguf(const Link& link, std::uint64_t expert, const Update& update);

/// The other way, for a `LowRank` of one whole matrix in the link's GGUF tensor at `position`. The
/// result's name lacks the model's prefix.
Update update_in_transformers(const Link& link, std::size_t position, const Update& update);

/// `tensor`, with zeros before and after it along `axis`, which then has `size` positions.
Tensor padded_with_zeros(const Tensor& tensor, std::size_t axis, std::uint64_t start,
                         std::uint64_t size);

/// `up @ down`, in F32, and computed a few rows at a time as it is read. Errors name `source`.
Tensor product_of(const LowRank& factors, const std::string& source);

}  // namespace tensorkeep::adapters
