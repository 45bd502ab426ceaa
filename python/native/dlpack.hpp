#pragma once

#include <span>

#include "bindings.hpp"
#include "tensorkeep/bytes.hpp"
#include "tensorkeep/dtype.hpp"

namespace tensorkeep::python {

/// A DLPack capsule that owns `buffer`. FP8 and F4 go as bytes, since older consumers lack them,
/// so the last dimension of F4 is halved.
nb::object dlpack_capsule(Buffer buffer, DType dtype, std::span<const std::uint64_t> shape);

}  // namespace tensorkeep::python
