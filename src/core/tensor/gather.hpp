#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "core/kernels/strided_copy.hpp"
#include "tensorkeep/tensor.hpp"

namespace tensorkeep {

/// The bytes that `plan` touches when its first block is at `origin`. Throws if that is before 0.
Range footprint(const CopyPlan& plan, std::uint64_t origin);

/// From the first byte of a tensor to its last, if it has a strided layout and is not empty.
std::optional<Extent> footprint_of(const Tensor& tensor);

/// Carries out `plan` from a source. It reads nothing but the blocks and the gaps among them that
/// the source's hints call cheaper to read than to skip.
void gather(const Source& source, std::uint64_t origin, CopyPlan plan, std::byte* out);

}  // namespace tensorkeep
