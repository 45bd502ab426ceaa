#pragma once

#include <map>
#include <string>

#include "tensorkeep/checkpoint.hpp"

// gpt-oss's MXFP4 holds what GGUF's does, in another order.
namespace tensorkeep {

/// Both are U8, with one row for each output of each expert.
struct Mxfp4Experts {
  Tensor codes;
  Tensor scales;
};

/// By their names in the float model.
std::map<std::string, Mxfp4Experts> mxfp4_experts_in(const Checkpoint& checkpoint);

/// The bytes of GGUF's blocks. A scale that is NaN is an error when it is read.
Tensor repacked(const Mxfp4Experts& experts);

}  // namespace tensorkeep
