#pragma once

#include <string>

#include "tensorkeep/store.hpp"

namespace tensorkeep {

/// The schemes of URL that can be written to, for a message: "mem:// or s3://".
std::string writable_schemes();

/// Gives a store that lives until the process ends, or null if it does not know the URL's scheme.
/// It throws `unsupported` if it knows the scheme and cannot serve it, as when a package is
/// missing.
using StoreFinder = const Store* (*)(const Location& location);

/// From now on `finder` is asked about each URL that no row of the table serves. Python's asks
/// fsspec, and takes the GIL.
void set_store_finder(StoreFinder finder);

}  // namespace tensorkeep
