#pragma once

#include "capi/arguments.hpp"
#include "tensorkeep/tensorkeep.h"

namespace tensorkeep::capi {

/// Keeps the exception being handled as this thread's latest failure.
tensorkeep_status record_failure() noexcept;

/// Every C function that can fail runs inside this.
template <class Work>
tensorkeep_status guarded(const Work& work) noexcept {
  try {
    work();
    return TENSORKEEP_OK;
  } catch (...) {
    return record_failure();
  }
}

/// The same for one that returns a new handle, whose value `make` gives.
template <class Handle, class Make>
tensorkeep_status create(Handle** result, const Make& make) noexcept {
  return guarded([&] {
    *required(result, "result") = nullptr;
    *result = new Handle(make());
  });
}

}  // namespace tensorkeep::capi
