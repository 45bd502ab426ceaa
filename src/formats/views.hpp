#pragma once

#include <cstdint>
#include <memory>

#include "formats/containers/zip_member.hpp"
#include "tensorkeep/tensor.hpp"

namespace tensorkeep {

/// Reading a tensor that is all of a member's data checks the member's CRC. For any other, this
/// adds the check to the read of its last element. `member` may be null.
Tensor with_crc_check(Tensor tensor, std::shared_ptr<const ZipMember> member,
                      std::uint64_t data_offset = 0);

/// Flips the signs of floats, or of the real and the imaginary parts.
Tensor with_signs_flipped(Tensor tensor, bool real, bool imaginary);

}  // namespace tensorkeep
