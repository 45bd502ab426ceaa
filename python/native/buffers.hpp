#pragma once

#include "bindings.hpp"
#include "tensorkeep/bytes.hpp"

// Python's buffer protocol, in both directions.
namespace tensorkeep::python {

/// The memory of a contiguous bytes-like object, which stays locked while it is in use.
Bytes bytes_of(nb::handle object);

}  // namespace tensorkeep::python
