#pragma once

#include <string>

#include "bundle.hpp"

// The linker puts these in the place of the HDF5 child, the network and the programs that give
// keys, so that an input can say whatever a hostile one might. No request leaves the process, and
// no program that an input names is run.
namespace tensorkeep::fuzz {

/// An HDF5 file with its listing after it. Given such a file, the stand-in starts no child.
std::string with_listing(std::string_view file);

/// Each file is a reply: a status, headers, an empty line and a body. It answers URLs that hold its
/// name, in turn with the others that do. `replies` must live until the next call.
void serve(const Bundle& replies);

}  // namespace tensorkeep::fuzz
