#pragma once

#include "tensorkeep/error.hpp"

namespace tensorkeep {

/// False if the bytes could not be had, which says nothing of what a file is.
inline bool is_fault_of_content(const Error& error) {
  return error.code() != ErrorCode::io && error.code() != ErrorCode::unavailable &&
         error.code() != ErrorCode::cancelled;
}

}  // namespace tensorkeep
