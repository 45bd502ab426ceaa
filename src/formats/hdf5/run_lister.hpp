#pragma once

#include <string>

#include "tensorkeep/source.hpp"

namespace tensorkeep::hdf5 {

/// The listing that protocol.hpp describes. A file may have taken over the process that made it,
/// so nothing in it can be trusted.
std::string run_lister(const Source& source);

}  // namespace tensorkeep::hdf5
