#pragma once

#include <array>
#include <string>

#include "tensorkeep/tensor.hpp"

namespace tensorkeep {

/// Two floats of one shape, each taken as one vector.
struct SlerpEnds {
  /// The tensor that errors name, and the file of each end.
  std::string name;
  std::array<std::string, 2> files;
  std::array<Tensor, 2> tensors;
};

/// The two factors of the point at `share` of the arc from the first end to the second, for a
/// `Mixture`. They are linear where the ends are nearly parallel, or one is zero or not finite.
/// Finding them is a first pass, whose result does not depend on the threads.
Tensor slerp_factors(const SlerpEnds& ends, double share);

}  // namespace tensorkeep
